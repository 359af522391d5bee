"""Prompts, and where reasoning ends and the answer begins."""

import re
from bisect import bisect_right
from collections.abc import Collection
from typing import Any

from jinja2 import TemplateError

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.matching import without_mentions
from rlpr_lite.records import Problem, Splice, Tokens

THINK, END_THINK, ANSWER, END_ANSWER = "<think>", "</think>", "<answer>", "</answer>"

_ASK_TO_THINK = (
    f"First work the problem out between {THINK} and {END_THINK}. "
    f"Then give only the final answer between {ANSWER} and {END_ANSWER}."
)
_ASK_FOR_STEPS = f"Reason step by step, then give only the final answer between {ANSWER} and {END_ANSWER}."
CUE = "Final answer:"  # a model that has never seen the tag knows what follows this
_SEAM = "\U0010fffd"  # a private-use character, at which text is cut before it is tokenised
_ANCHOR = "a"
EXPORT_MARK = "{#- rlpr-lite %s -#}"  # ends our part of an exported chat template
_EXPORT_MARKS = re.compile(re.escape(EXPORT_MARK) % "(think|think-user|nothink)")


def has_think_tags(tokenizer: Any) -> bool:
    return END_THINK in _EXPORT_MARKS.split(str(tokenizer.chat_template or ""))[-1]


def exported_style(tokenizer: Any) -> dict[str, Any]:
    """The template setting that an exported model was trained with."""
    mark = _EXPORT_MARKS.search(str(tokenizer.chat_template or ""))
    return {"template": mark[1]} if mark else {}


class Template:
    def __init__(self, tokenizer: Any, stops: Collection[int], style: str, prompt_format: str) -> None:
        self._tokenizer, self.style = tokenizer, style
        self.request = _ASK_FOR_STEPS if style == "nothink" else _ASK_TO_THINK
        self.request_leads = style == "think"  # it goes with the system message, not after the question
        # Llama's template would put in today's date, and a prompt must be the same tomorrow.
        self.fixed_variables: dict[str, Any] = {"date_string": "1 Jan 2025", "enable_thinking": style != "nothink"}
        first = tuple(tokenizer.encode(_ANCHOR)[:1])
        self.opening: Tokens = first if first == (tokenizer.bos_token_id,) else ()  # of a plain prompt
        controls = sorted((text for text in tokenizer.get_added_vocab() if len(text.strip()) > 1), key=len)
        self._controls = re.compile("|".join(map(re.escape, reversed(controls))) or "(?!)")
        if prompt_format == "chat" and not tokenizer.chat_template:
            raise UserError("This model has no chat template. Leave out --prompt-format to use plain text.")
        turn_end = self._turn_end() if tokenizer.chat_template and prompt_format != "plain" else None
        # A base model may carry a chat template that it never learnt: then its EOS does not end a turn.
        tuned = re.search(r"instruct|chat|[-_]it\b", tokenizer.name_or_path.rpartition("/")[2], re.IGNORECASE)
        learnt = turn_end is not None and (prompt_format == "chat" or tuned or {*turn_end} <= {*stops})
        self.chat = bool(learnt)
        eos = () if tokenizer.eos_token_id is None else (tokenizer.eos_token_id,)
        self.stop: Tokens = (turn_end if self.chat else None) or eos
        self.stops = frozenset({*stops, *self.stop})
        self.takes_system = self.chat and self._keeps_system_message()
        # Some chat templates open the reasoning themselves, and some close it too.
        opened = self._render([{"role": "user", "content": _SEAM}]).rpartition(_SEAM)[2] if self.chat else ""
        self._lead = "".join(tag for tag in (THINK, END_THINK) if tag in opened)

    def prompt(self, problem: Problem) -> Tokens:
        system = [self._quoted(problem.system)] if problem.system else []
        user = [self._quoted(problem.question)]
        if self.request not in f"{problem.system}{problem.question}":
            (system if self.request_leads else user).append(self.request)
        if not self.chat:
            text = "\n\n".join([*system, "Question: " + "\n\n".join(user), "Solution:"])
            return self.opening + self._encode(text)
        turns = {"system": system, "user": user} if system and self.takes_system else {"user": system + user}
        return self._encode(self._render([{"role": role, "content": "\n\n".join(turns[role])} for role in turns]))

    def text(self, tokens: Tokens) -> str:
        text = self._decode(self._without_stop(tokens))
        # A base model often goes on to a question of its own making, which is no part of its response.
        return text if self.chat else text.partition("\nQuestion:")[0]

    def response_tokens(self, text: str) -> Tokens:
        """For a response that we did not sample. Its think tags are tags; other control tokens are text."""
        parts = re.split(f"({THINK}|{END_THINK})", text)
        return self._encode("".join(part if part in (THINK, END_THINK) else self._quoted(part) for part in parts))

    def is_well_formed(self, text: str) -> bool:
        expected = [ANSWER, END_ANSWER] if self.style == "nothink" else [THINK, END_THINK, ANSWER, END_ANSWER]
        return re.findall("|".join(expected), without_mentions(self._lead + text)) == expected

    def closing(self, prompt: Tokens, response: Tokens, opener: str = ANSWER) -> tuple[Tokens, Tokens]:
        """The context up to the model's own answer, in the sampled ids, and the tokens that open an answer."""
        response, text = self._without_stop(response), self.text(response)
        unmarked, tag, _ = without_mentions(text).partition(ANSWER)
        reasoning, so_far = text[: len(unmarked)], self._lead + text
        start = THINK if not so_far and self.style != "nothink" else ""
        if tag:
            opening = ANSWER
        elif (so_far + start).rfind(THINK) > so_far.rfind(END_THINK):
            opening = f"{start}\n{END_THINK}\n\n{opener}"
        else:
            opening = "\n\n" + opener if text else opener
        kept = self._tokens_within(response, reasoning)
        # A token may hold both the end of the reasoning and the start of the tag.
        return prompt + kept, self._continuation(reasoning[len(self._decode(kept)) :] + opening)

    def splices(self, prompt: Tokens, response: Tokens, answers: Collection[str]) -> list[Splice]:
        context, opening = self.closing(prompt, response)
        ending = self._continuation(" " + END_ANSWER) + self.stop
        splices = []
        for answer in answers:
            # The spaces keep the reference's tokens from merging with the tags.
            reference = self._continuation(" " + self._quoted(answer))
            # A token that is only that space, as before a digit, would be credit for nothing.
            space = len(reference) > 1 and self._tokenizer.decode(reference[:1]) in ("", " ")
            splices.append(Splice(context, opening + reference[:space], reference[space:], ending))
        return splices

    def direct(self, problem: Problem) -> Splice:
        """The first accepted answer, with no reasoning."""
        return self.splices(self.prompt(problem), (), problem.answers)[0]

    def _tokens_within(self, tokens: Tokens, text: str) -> Tokens:
        """As many of the first tokens as spell a beginning of `text`."""
        if self._decode(tokens) == text:
            return tokens
        # A part of a character decodes to replacement characters.
        count = bisect_right(
            range(len(tokens)), len(text), key=lambda n: len(self._decode(tokens[:n]).rstrip("\ufffd"))
        )
        while not text.startswith(self._decode(tokens[:count])):
            count -= 1
        return tokens[:count]

    def _decode(self, tokens: Tokens) -> str:
        return self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def _without_stop(self, tokens: Tokens) -> Tokens:
        return tokens[:-1] if tokens and tokens[-1] in self.stops else tokens

    def _quoted(self, text: str) -> str:
        """Users' text, with a seam inside anything that would otherwise become a control token."""
        return self._controls.sub(lambda match: match[0][0] + _SEAM + match[0][1:], text)

    def _encode(self, text: str) -> Tokens:
        first, *rest = text.split(_SEAM)
        return self._plain(first) + tuple(token for piece in rest for token in self._continuation(piece))

    def _continuation(self, text: str) -> Tokens:
        """Tokens for the middle of a text: SentencePiece would add a space to a text's start."""
        if _SEAM in text:
            return tuple(token for piece in text.split(_SEAM) for token in self._continuation(piece))
        for anchor in (_ANCHOR, "\n"):
            start, joined = self._plain(anchor), self._plain(anchor + text)
            if joined[: len(start)] == start:
                return joined[len(start) :]
        return self._plain(text)

    def _plain(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _render(self, messages: list[dict[str, str]], reply: bool = True) -> str:
        return self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=reply, **self.fixed_variables
        )

    def _turn_end(self) -> Tokens:
        """The control token after an assistant's message, if there is one."""
        turn = self._render([{"role": "user", "content": "?"}, {"role": "assistant", "content": _SEAM}], reply=False)
        control = self._controls.search(turn.rpartition(_SEAM)[2])
        return (self._tokenizer.convert_tokens_to_ids(control[0]),) if control else ()

    def _keeps_system_message(self) -> bool:
        try:
            return _SEAM in self._render([{"role": "system", "content": _SEAM}, {"role": "user", "content": "?"}])
        except TemplateError:
            return False
