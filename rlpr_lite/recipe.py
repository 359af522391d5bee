"""Scored groups → weighted examples: the filter, the advantages and the supervised term. Pure, and free of torch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

from rlpr_lite.records import Batch, Example, Group, Problem, Rewards, Rollout, Span, Splice

Direct = Callable[[Problem, int], Splice]  # one of a problem's accepted answers, straight after its prompt


@dataclass(frozen=True)
class Recipe:
    """Every number of the algorithm. config.json saves it. Those with no default are settings: see config.py."""

    reward: str
    prompts_per_step: int
    group_size: int
    temperature: float
    lr: float
    warmup_steps: int
    decay_from_step: int
    updates_per_step: int
    entropy_bonus: float
    geometric: bool
    debias: bool
    min_r: float
    filter: bool
    filter_beta: float
    filter_from_step: int
    refills: int
    closing_weight: float
    reference_weight: float

    direct: bool = False  # the prompt asks for no reasoning, so whatever comes before the answer is none
    format_weight: float = 0.1
    cut_off_share: float = 0.5  # of its lift, for a response that we had to close at the token limit
    repeated_words: int = 10  # a run of so many words, `repeats` times, costs 1
    repeats: int = 6
    epsilon: float = 1e-6  # rewards that differ by less differ by rounding
    std_decay: float = 0.99  # of the filter's moving average
    clip_low: float = 0.8
    clip_high: float = 1.27
    max_importance: float = 2.0
    max_gradient_norm: float = 1.0
    weight_decay: float = 0.01
    direct_tokens: int = 4  # at most so many before the answer are no reasoning
    weak_std: float = 0.05  # rewards that differ by no more differ only by the format
    unsupervised_steps: int = 8  # then the supervised term rises to its full weight over `rising_steps`
    rising_steps: int = 12

    def rate(self, step: int) -> float:
        """It does not depend on the run's length, so a run can stop at any step, or go on."""
        warmup, decay = step / (self.warmup_steps + 1), math.sqrt((self.decay_from_step or step) / step)
        return self.lr * (min(warmup, 1) * min(decay, 1))


def advantages(rewards: Sequence[float], epsilon: float) -> list[float]:
    mean, std = fmean(rewards), stdev(rewards)
    return [0.0 if std < epsilon else (reward - mean) / (std + epsilon) for reward in rewards]


def scored_group(recipe: Recipe, rollouts: Sequence[Rollout], mix: Sequence[Rewards]) -> Group:
    """Each reward of a mix is normalised within the group, and then they are summed by weight.

    Only the ratio of the weights counts, and only for the advantages: the filter sees the largest std of any term.
    """
    totals, summed, stds = [0.0] * len(rollouts), [0.0] * len(rollouts), [0.0]
    # Far from the reference, r differs by noise, and what is left to rank is format and brevity.
    is_near = max((each.pooled.geometric for one in rollouts for each in one.references), default=0.0) >= recipe.min_r
    for weight, rewards, reads_reference in mix:
        share = weight / max(term.weight for term in mix)
        known = {index: float(reward) for index, reward in enumerate(rewards) if reward is not None}
        usual = fmean(known.values()) if known else 0.0
        totals = [total + share * known.get(index, usual) for index, total in enumerate(totals)]
        if len(known) > 1 and (is_near or not reads_reference):
            stds.append(stdev(known.values()))
            for index, advantage in zip(known, advantages(list(known.values()), recipe.epsilon), strict=True):
                summed[index] += share * advantage
    return Group(tuple(rollouts), tuple(totals), tuple(summed), max(stds))


@dataclass(frozen=True)
class MovingAverage:
    """Exponential, and divided by its weight so far, so that it is sound from its first step."""

    total: float = 0.0
    weight: float = 0.0

    @property
    def value(self) -> float:
        return self.total / self.weight if self.weight else 0.0

    def after(self, values: Sequence[float], decay: float) -> "MovingAverage":
        return MovingAverage(decay * self.total + fmean(values), decay * self.weight + 1)


def filtered(recipe: Recipe, groups: Sequence[Group], usual_std: float, step: int) -> list[Group]:
    """The groups whose rewards differ enough to learn from."""
    threshold = recipe.filter_beta * usual_std if step >= recipe.filter_from_step else 0.0
    return [group for group in groups if not recipe.filter or group.reward_std >= max(threshold, recipe.epsilon)]


def examples(
    recipe: Recipe,
    sampled: Sequence[Group],
    kept: Sequence[Group],
    unsampled: Sequence[Sequence[Problem]],
    direct: Direct,
    step: int,
) -> Iterator[Batch]:
    """All that a step learns from, a batch for each update. Inserted tokens never get an advantage."""
    dropped = [group for group in sampled if group not in kept]
    # These count as zeros in the mean, or a lone group would move the weights most.
    unreplaced = dropped[: recipe.prompts_per_step - len(kept)]
    count = min(recipe.updates_per_step, len(kept) or len(dropped), recipe.prompts_per_step)
    for number in range(count):
        groups = kept[number::count]
        ranked = [group for group in groups if not _differs_only_in_format(recipe, group)]
        supervised = [example for group in groups for example in _after_reasoning(recipe, group, step)]
        # Where the model still reasons, this would teach it not to, and more groups would then be dropped.
        supervised += [
            _supervised(
                _rewarded(group, direct), 0.0, recipe.reference_weight * recipe.group_size, recipe.closing_weight
            )
            for group in dropped[number::count]
            if _answers_at_once(recipe, group)
        ]
        supervised = [example for example in supervised if any(example.weights)]
        if ranked or supervised:
            reinforced = [example for group in ranked for example in _reinforced(recipe, group)]
            yield Batch(reinforced + supervised, _tokens([*groups, *unreplaced[number::count]]), on_policy=number == 0)
    if recipe.reference_weight and all(_answers_at_once(recipe, group) for group in sampled):
        for group, problems in zip(sampled, unsampled, strict=False):
            yield _fine_tuning(recipe, group, problems, direct)


def _reinforced(recipe: Recipe, group: Group) -> Iterator[Example]:
    for rollout, advantage in zip(group.rollouts, group.advantages, strict=True):
        if advantage or recipe.entropy_bonus:
            tokens, log_probs = rollout.completion.tokens, rollout.completion.log_probs
            yield Example(Span(rollout.prompt, tokens), (advantage,) * len(tokens), (0.0,) * len(tokens), log_probs)


def _after_reasoning(recipe: Recipe, group: Group, step: int) -> Iterator[Example]:
    # Reasoning first, form later: taught from the start, the tags drown what the rewards have to say.
    waits = group.reward_std > recipe.weak_std and not _answers_at_once(recipe, group)
    share = min(max(step - recipe.unsupervised_steps, 0) / recipe.rising_steps, 1.0) if waits else 1.0
    closing, taught = share * recipe.closing_weight, share * recipe.reference_weight
    best = [(rollout, rollout.best_reference) for rollout in group.rollouts if rollout.best_reference]
    total = sum(reference.pooled.product for _, reference in best) or 1.0
    for rollout, reference in best:
        # Reasoning counts as far as it explains the reference, or the model would learn to ignore it.
        posterior = len(best) * reference.pooled.product / total
        chose_to_end = rollout.tagged or not rollout.cut_off
        yield _supervised(reference.splice, closing * chose_to_end, taught * posterior, closing * posterior)


def _fine_tuning(recipe: Recipe, group: Group, unsampled: Sequence[Problem], direct: Direct) -> Batch:
    """With no reasoning left to rank, sampling is most of the cost of a row and adds nothing.

    Only the group's own question teaches the opening: the model may yet choose to reason about the others.
    """
    closing, reference = recipe.closing_weight, recipe.reference_weight
    own = _supervised(_rewarded(group, direct), closing, 0.0, closing)
    others = [_supervised(direct(problem, 0), 0.0, reference, min(closing, reference)) for problem in unsampled]
    return Batch([own, *others], _tokens([group]), on_policy=False, unsampled_rows=len(others))


def _rewarded(group: Group, direct: Direct) -> Splice:
    """The accepted answer that earned the group's highest r, with no reasoning."""
    best = max(group.rollouts, key=lambda rollout: rollout.r)
    return direct(group.problem, best.references.index(best.best_reference) if best.best_reference else 0)


def _supervised(splice: Splice, opening: float, reference: float, ending: float) -> Example:
    weights = [opening] * len(splice.opening) + [reference] * len(splice.reference) + [ending] * len(splice.ending)
    span = Span(splice.context, splice.opening + splice.reference + splice.ending)
    return Example(span, (0.0,) * len(weights), tuple(weights))


def _differs_only_in_format(recipe: Recipe, group: Group) -> bool:
    """Advantages would scale such differences up until they drown the supervised term."""
    return bool(recipe.reference_weight) and group.reward_std <= recipe.weak_std and _answers_at_once(recipe, group)


def _answers_at_once(recipe: Recipe, group: Group) -> bool:
    scored = [(rollout.prompt, rollout.best_reference) for rollout in group.rollouts if rollout.best_reference]
    lengths = [len(best.splice.context) - len(prompt) for prompt, best in scored]
    return bool(lengths) and (recipe.direct or median(lengths) <= recipe.direct_tokens)


def _tokens(groups: Sequence[Group]) -> int:
    return sum(len(rollout.completion.tokens) for group in groups for rollout in group.rollouts)
