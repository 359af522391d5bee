"""A model's habits with text: how its turns are written, tokenised and ended, and how it marks its thinking."""

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from rlpr_lite.errors import UserError
from rlpr_lite.records import Tokens

THINK, END_THINK = "<think>", "</think>"
_SEAM = "\U0010fffd"  # a private-use character, at which text is cut before it is tokenised
_ANCHOR = "a"
_TODAY = datetime(2025, 1, 1)  # for templates that write the date: a prompt must be the same tomorrow
_ASKS_THE_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_QUESTION = {"role": "user", "content": "?"}
_ENDS_AN_ANSWER = re.compile(r'[.,;:!]? *(?:\n|<|\*\*|[)"`$}])')


class Chat:
    def __init__(self, tokenizer: Any, stops: Collection[int], prompt_format: str, source: str | None = None) -> None:
        """`source` is a chat template to use in place of the tokenizer's."""
        self._tokenizer = tokenizer
        source = source or (tokenizer.get_chat_template() if tokenizer.chat_template else "")
        self.source: str = _ASKS_THE_DATE.sub(lambda call: repr(_TODAY.strftime(call[2])), source)
        first = tuple(tokenizer.encode(_ANCHOR)[:1])
        self.opening: Tokens = first if first == (tokenizer.bos_token_id,) else ()  # of a plain prompt
        controls = sorted((text for text in tokenizer.get_added_vocab() if len(text.strip()) > 1), key=len)
        self._controls = re.compile("|".join(map(re.escape, reversed(controls))) or "(?!)")
        if prompt_format == "chat" and not self.source:
            raise UserError("This model has no chat template. Leave out --prompt-format to use plain text.")
        turn_end = self._turn_end() if self.source and prompt_format != "plain" else None
        # A base model may carry a chat template that it never learnt: then its EOS does not end a turn.
        tuned = re.search(r"instruct|chat|[-_]it\b", tokenizer.name_or_path.rpartition("/")[2], re.IGNORECASE)
        self.has_turns = turn_end is not None and bool(prompt_format == "chat" or tuned or {*turn_end} <= {*stops})
        eos = () if tokenizer.eos_token_id is None else (tokenizer.eos_token_id,)
        self.stop: Tokens = (turn_end if self.has_turns else None) or eos
        self.stops = frozenset({*stops, *self.stop})
        self.takes_system = self.has_turns and self._keeps_system_message()

    def variables(self, thinks: bool) -> dict[str, Any]:
        return {"date_string": "1 Jan 2025", "enable_thinking": thinks}

    def render(self, messages: Sequence[Mapping[str, str]], thinks: bool = False, reply: bool = True) -> str:
        return self._tokenizer.apply_chat_template(
            list(messages),
            chat_template=self.source,
            tokenize=False,
            add_generation_prompt=reply,
            **self.variables(thinks),
        )

    def lead(self, thinks: bool) -> str:
        """The think tags that the chat template itself writes at the start of a reply."""
        if not self.has_turns:
            return ""
        opened = self.render([{"role": "user", "content": _SEAM}], thinks).rpartition(_SEAM)[2]
        return "".join(tag for tag in (THINK, END_THINK) if tag in opened)

    @cached_property
    def prompts_thinking(self) -> bool:
        """The rendered prompt opens the thinking, or has a switch for it. Other thinkers show in their responses."""
        return self.has_turns and (
            self.lead(thinks=True) == THINK or self.render([_QUESTION], thinks=True) != self.render([_QUESTION])
        )

    @cached_property
    def think_marks(self) -> tuple[str, str]:
        """What opens and closes this model's thinking: our tags, unless its template writes a thought otherwise."""
        if self.has_turns:
            turn = {"role": "assistant", "thinking": _SEAM, "reasoning_content": _SEAM, "content": _SEAM}
            written = self.render([_QUESTION, turn], thinks=True, reply=False)
            opens, *rest = map(str.strip, written.removeprefix(self.render([_QUESTION], thinks=True)).split(_SEAM))
            if len(rest) == 2 and opens and rest[0] and "?" not in opens and END_THINK not in rest[0]:
                return opens, rest[0]
        return THINK, END_THINK

    @cached_property
    def after_answer(self) -> Tokens:
        """The tokens after which an answer has ended, and has not run on as 49 does into 490."""
        texts = self._tokenizer.batch_decode([[*self._plain(_ANCHOR), token] for token in range(len(self._tokenizer))])
        ends = (token for token, text in enumerate(texts) if _ENDS_AN_ANSWER.match(text.lstrip().removeprefix(_ANCHOR)))
        return tuple(sorted({*ends, *self.stops}))

    @cached_property
    def answer_ends(self) -> frozenset[int]:
        """The tokens that close a tag, or a box and its formula."""
        return frozenset(token for text, token in self._tokenizer.get_vocab().items() if "</" in text or "}$" in text)

    def quoted(self, text: str) -> str:
        """Users' text, with a seam inside anything that would otherwise become a control token."""
        return self._controls.sub(lambda match: match[0][0] + _SEAM + match[0][1:], text)

    def encode(self, text: str) -> Tokens:
        first, _, rest = text.partition(_SEAM)
        return self._plain(first) + (self.continuation(rest) if rest else ())

    def continuation(self, text: str) -> Tokens:
        """Tokens for the middle of a text: SentencePiece would add a space to a text's start."""
        if _SEAM in text:
            return tuple(token for piece in text.split(_SEAM) for token in self.continuation(piece))
        for anchor in (_ANCHOR, "\n"):
            start, joined = self._plain(anchor), self._plain(anchor + text)
            if joined[: len(start)] == start:
                return joined[len(start) :]
        return self._plain(text)

    def decode(self, tokens: Tokens) -> str:
        return self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def tokens_within(self, tokens: Tokens, text: str) -> Tokens:
        """As many of the first tokens as spell a beginning of `text`."""
        if self.decode(tokens) == text:
            return tokens
        # A part of a character decodes to replacement characters.
        count = bisect_right(range(len(tokens)), len(text), key=lambda n: len(self.decode(tokens[:n]).rstrip("\ufffd")))
        while not text.startswith(self.decode(tokens[:count])):
            count -= 1
        return tokens[:count]

    def _plain(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _turn_end(self) -> Tokens:
        """The control token after an assistant's message, if there is one."""
        turn = self.render([_QUESTION, {"role": "assistant", "content": _SEAM}], reply=False)
        control = self._controls.search(turn.rpartition(_SEAM)[2])
        return (self._tokenizer.convert_tokens_to_ids(control[0]),) if control else ()

    def _keeps_system_message(self) -> bool:
        try:
            return _SEAM in self.render([{"role": "system", "content": _SEAM}, _QUESTION])
        except TemplateError:
            return False
