"""A reference answer as tokens: the one way in which it is taught, and the several in which it is scored."""

from collections.abc import Iterator, Sequence

from rlpr_lite.evaluation.spellings import count_words, spellings
from rlpr_lite.model.chat import Chat
from rlpr_lite.model.fast.tree import shared_length
from rlpr_lite.records import Problem, Span, Spelling, Splice, Tokens

ANSWER, END_ANSWER = "<answer>", "</answer>"


def joined(chat: Chat, context: Tokens, opening: str, cued: str, answer: str, problem: Problem) -> Splice:
    """Tokenised together with what opens it, as the model itself would write it: in tags, or in the cue's box."""
    texts = list(map(chat.quoted, spellings(answer, problem)))
    in_tags = _spelt(chat, context, opening, [space + text for text in texts for space in ("", " ")], END_ANSWER)
    frames = tuple(in_tags), tuple(_spelt(chat, context, cued, texts, "}"))
    written = opening + chat.quoted(answer)
    whole = chat.continuation(written + END_ANSWER)
    start = shared_length(chat.continuation(opening), whole)
    stop = max(shared_length(chat.continuation(written), whole), start + 1)
    return Splice(context, whole[:start], whole[start:stop], whole[stop:] + chat.stop, frames, count_words(answer))


def _spelt(chat: Chat, context: Tokens, opening: str, texts: Sequence[str], closer: str) -> Iterator[Spelling]:
    bare, full_stop = chat.continuation(opening), (*chat.continuation("."), 0)  # the 0 only holds a place
    ways: dict[Tokens, Tokens] = {}  # and what follows, to score the end
    for text in texts:
        own, closed = chat.continuation(opening + text), chat.continuation(opening + text + closer)
        ways[own] = full_stop
        if (shared := shared_length(own, closed)) < len(own):  # as in "%</", one token has the end too
            ways[closed[: shared + 1]] = ()
    stem = min(shared_length(bare, own) for own in ways)  # from one point, or they could not be added
    for own, after in ways.items():
        start = min(shared_length(bare, own), len(own) - 1)
        start += _is_space(chat, own[start:])
        yield Spelling(Span(context + bare[:stem], own[stem:] + after), start - stem, len(own) - stem)


def spaced(chat: Chat, context: Tokens, opening: str, answer: str) -> Splice:
    """One spelling between spaces, in which each token counts as a word. Its end is not scored."""
    tokens = chat.continuation(" " + chat.quoted(answer))
    space = _is_space(chat, tokens)
    opened, reference = chat.continuation(opening) + tokens[:space], tokens[space:]
    frames = ((Spelling(Span(context + opened, reference), 0, len(reference)),),)
    return Splice(context, opened, reference, chat.continuation(" " + END_ANSWER) + chat.stop, frames, len(reference))


def _is_space(chat: Chat, tokens: Tokens) -> bool:
    """A first token that is only a space, as before a digit, would be credit for nothing."""
    return len(tokens) > 1 and chat.decode(tokens[:1]) in ("", " ")
