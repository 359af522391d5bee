"""Prompts, and where reasoning ends and the answer begins."""

import re

from rlpr_lite.evaluation.matching import without_mentions
from rlpr_lite.model.chat import END_THINK, THINK, Chat
from rlpr_lite.model.splice import ANSWER, END_ANSWER, joined, spaced
from rlpr_lite.records import Demonstration, Problem, PromptStyle, Splice, Tokens, Turns

NEXT_QUESTION = "\nQuestion:"  # a base model often goes on to one of its own making

_IN_TAGS = f"only the final answer between {ANSWER} and {END_ANSWER}."
_ASK_TO_THINK = f"First work the problem out between {THINK} and {END_THINK}. Then give {_IN_TAGS}"
STYLES = {
    style.name: style
    for style in (
        PromptStyle("bare"),
        PromptStyle("nothink", request=f"Reason step by step, then give {_IN_TAGS}"),
        PromptStyle("think", system=_ASK_TO_THINK, thinks=True),
        PromptStyle("think-user", request=_ASK_TO_THINK, thinks=True),
        PromptStyle("answer", request=f"Do not explain. Give {_IN_TAGS}", direct=True),
        PromptStyle("examples", direct=True),
        PromptStyle("worked"),
    )
}
SHOWS_ROWS = ("examples", "worked")


class Template:
    def __init__(self, chat: Chat, style: PromptStyle) -> None:
        self.chat, self.style, self._lead = chat, style, chat.lead(style.thinks)

    def prompt(self, problem: Problem, shown: Turns = ()) -> Tokens:
        chat, style, given = self.chat, self.style, problem.system or self.style.usual_system
        asked = f"{given}{problem.question}"
        own_system, *requests = (
            text * (text not in asked) for text in (style.system, style.instruction, style.request)
        )
        system = _paragraphs(chat.quoted(given), own_system)
        turns = [chat.quoted(text) for example in style.examples + shown for text in example]
        turns.append(_paragraphs(chat.quoted(problem.question), chat.quoted(requests[0]), requests[1]))
        if not chat.has_turns:
            parts = [f" {text}\n\n" if i % 2 else f"Question: {text}\n\nSolution:" for i, text in enumerate(turns)]
            return chat.opening + chat.encode(_paragraphs(system, "".join(parts)))
        if not chat.takes_system:
            system, turns[0] = "", _paragraphs(system, turns[0])
        messages = [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(turns)]
        return chat.encode(chat.render([{"role": "system", "content": system}] * bool(system) + messages, style.thinks))

    def reference_tokens(self, problem: Problem) -> int:
        """Of the longest accepted answer."""
        return max((len(self.chat.continuation(" " + self.chat.quoted(each))) for each in problem.answers), default=0)

    def own_tokens(self, tokens: Tokens) -> Tokens:
        """A response, up to where a base model starts another question."""
        if self.chat.has_turns or NEXT_QUESTION not in (text := self.chat.decode(tokens)):
            return tokens
        return self.chat.tokens_within(tokens, text[: text.index(NEXT_QUESTION) + 1]) or tokens[:1]

    def text(self, tokens: Tokens) -> str:
        """Of a response, with its thinking in our tags."""
        opens, closes = self.chat.think_marks
        return self._written(tokens).replace(closes, END_THINK).replace(opens, THINK)

    def response_tokens(self, text: str) -> Tokens:
        """For a response that we did not sample. Its think tags are tags; other control tokens are text."""
        marks = dict(zip((THINK, END_THINK), self.chat.think_marks, strict=True))
        parts = re.split(f"({THINK}|{END_THINK})", text)
        return self.chat.encode("".join(marks.get(part) or self.chat.quoted(part) for part in parts))

    def is_well_formed(self, text: str) -> bool:
        expected = [THINK, END_THINK] * self.style.thinks + [ANSWER, END_ANSWER]
        return re.findall("|".join(expected), without_mentions(self._lead + text)) == expected

    def closing(self, prompt: Tokens, response: Tokens, opener: str = ANSWER) -> tuple[Tokens, str]:
        """The context up to the model's own answer, in the sampled ids, and the text that then opens an answer."""
        (opens, closes), text = self.chat.think_marks, self._written(response)
        thinking, closed, rest = without_mentions(text).rpartition(closes)
        tag = without_mentions(text).find(ANSWER, len(thinking) if closed and rest.strip() else 0)
        reasoning, so_far = text[:tag] if tag >= 0 else text, self._lead + text
        start = opens if not so_far and self.style.thinks else ""
        if tag >= 0:
            opening = opener
        elif (so_far + start).rfind(opens) > so_far.rfind(closes):
            opening = start + (f"\n{closes}\n\n" if closes == END_THINK else closes) + opener
        else:
            opening = "\n\n" + opener if text else opener
        kept = self.chat.tokens_within(self._without_stop(response), reasoning)
        # A token may hold both the end of the reasoning and the start of the tag.
        return prompt + kept, reasoning[len(self.chat.decode(kept)) :] + opening

    def splices(self, problem: Problem, prompt: Tokens, response: Tokens = ()) -> list[Splice]:
        """Each accepted answer in the place of the model's own."""
        context, opening = self.closing(prompt, response)
        if self.style.frame == "spaced":
            return [spaced(self.chat, context, opening, answer) for answer in problem.answers]
        cued = self.closing(prompt, response, self.style.cue)[1]
        return [joined(self.chat, context, opening, cued, answer, problem) for answer in problem.answers]

    def demonstration(self, problem: Problem, response: Tokens = (), answer: int = 0) -> Demonstration:
        """A response's reasoning, and then one of the accepted answers."""
        prompt = self.prompt(problem)
        return Demonstration(prompt, self.splices(problem, prompt, response)[answer])

    def worked(self, problem: Problem) -> Tokens:
        """The row's own worked solution as the start of a response, if it has one and the prompt asks for it."""
        if not (problem.reasoning and problem.answers) or self.style.direct:
            return ()
        opening = f"{THINK}\n" if self.style.thinks and not self._lead else "" if self.chat.has_turns else " "
        return self.response_tokens(opening + problem.reasoning)

    def as_turn(self, problem: Problem, demonstration: Demonstration) -> tuple[str, str]:
        """To show before another question. Chat templates drop earlier thinking, so it loses its marks."""
        return problem.question, re.sub(f"{THINK}|{END_THINK}", "", self.text(demonstration.response)).strip()

    def _written(self, tokens: Tokens) -> str:
        text = self.chat.decode(self._without_stop(tokens))
        return text if self.chat.has_turns else text.partition(NEXT_QUESTION)[0]

    def _without_stop(self, tokens: Tokens) -> Tokens:
        return tokens[:-1] if tokens and tokens[-1] in self.chat.stops else tokens


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
