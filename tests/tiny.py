"""Tiny random models, with tokenizers that imitate each family's habits."""

from dataclasses import replace
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoModelForCausalLM, GenerationConfig, PreTrainedTokenizerFast

from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.config import Settings
from rlpr_lite.recipe import Recipe
from rlpr_lite.records import Problem
from rlpr_lite.runs.folder import RunFolder

FAMILIES = ["llama", "qwen2", "qwen3", "gemma2", "gemma3_text", "mistral", "phi3", "gpt2"]
PROBLEMS = [
    Problem("What is 2 + 2?", ("4", "four")),
    Problem("Name the capital of France, please.", ("Paris",)),
    Problem("Why?", ("because it is so",)),
]
ROWS = [{"question": f"What is {n} + {n + 1}?", "answer": str(2 * n + 1)} for n in range(12)]

SPECIAL = ["<eos>", "<bos>", "<turn>", "<end>", "<think>", "</think>"]
TURNS = "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
REPLY = "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
TEMPLATES = {
    "plain": None,
    "chat": TURNS + REPLY,
    "bos": "{{ bos_token }}" + TURNS + REPLY,
    "no system": NO_SYSTEM + "{{ bos_token }}" + TURNS + REPLY,
    "opens think": "{# </think> #}" + TURNS + REPLY + "{% if add_generation_prompt %}<think>\n{% endif %}",
    "closes think": TURNS + REPLY + "{% if add_generation_prompt %}<think>\n\n</think>\n\n{% endif %}",
}
HABITS = {
    "llama": "bos",
    "mistral": "bos",
    "gemma2": "no system",
    "gemma3_text": "bos",
    "qwen3": "opens think",
    "gpt2": "plain",
}
CORPUS = [
    "Reason step by step, then give only the final answer between <answer> and </answer>.",
    "So the final answer is.<answer>-4</answer> What is the capital? Paris, user assistant system",
] * 3


def tokenizer(habit="chat", sentencepiece=False, eos="<end>"):
    """Its merges cross the tags, as in ".<" and ">-"."""
    if sentencepiece:
        backend = Tokenizer(models.BPE(byte_fallback=True))
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        alphabet = [chr(code) for code in (10, *range(33, 127))]
        backend.decoder = decoders.Metaspace()
    else:
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(CORPUS, trainer)
    if habit in ("bos", "no system"):
        backend.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=eos,
        pad_token=eos,
        bos_token="<bos>",
        chat_template=TEMPLATES[habit],
    )


def build(family, folder, stops=20, **changes):
    """Windows, caps and dropout are set so that ignoring any of them changes the result."""
    words = tokenizer(HABITS.get(family, "chat"))
    sizes = dict(vocab_size=len(words), hidden_size=32, num_hidden_layers=2, num_attention_heads=4)
    sizes |= dict(bos_token_id=1, eos_token_id=3, pad_token_id=3, initializer_range=0.2, max_position_embeddings=512)
    if family not in ("gpt2", "bloom", "mamba"):
        sizes |= dict(intermediate_size=48, num_key_value_heads=2, head_dim=8, attention_dropout=0.3)
    if family in ("gemma2", "gemma3_text", "mistral", "phi3"):
        sizes |= dict(sliding_window=12)
    if family in ("gemma2", "gemma3_text"):
        sizes |= dict(layer_types=["sliding_attention", "full_attention"], query_pre_attn_scalar=5)
    if family == "gemma2":
        sizes |= dict(attn_logit_softcapping=2.0, final_logit_softcapping=3.0)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **sizes | changes))
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.1)
    # Many stop tokens give mixed lengths. The sampling settings are there to be ignored.
    model.generation_config = GenerationConfig(
        eos_token_id=[3, *range(200, 200 + stops)], do_sample=True, top_k=2, top_p=0.3, repetition_penalty=2.0
    )
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def recipe(**changes):
    return Settings().part(Recipe, **{"lr": 1e-3, "max_new_tokens": 20} | changes)


class Loaded:
    """A sampler's methods, with all that it was made from."""

    def __init__(self, prepared, placement=None):
        self.settings, self.template = prepared.settings, prepared.template
        self.policy = prepared.load(placement or prepared.placed())
        self.recipe = prepared.recipe(1e-3)
        self._sampler = prepared.sampler(self.policy)

    def __getattr__(self, name):
        return getattr(self._sampler, name)


def sampler(folder, trained=True, pack=False, **options):
    """With `trained`, the adapter is random, so that the policy differs from its base. A GPU does not `pack`."""
    options = {"dtype": "float32", "device": "cpu", "max_new_tokens": 20, "rank": 4, "min_r": 0.0} | options
    prepared = prepare(folder, options)
    placement = prepared.placed(samples=None)
    loaded = Loaded(prepared, replace(placement, plan=replace(placement.plan, pack=pack and placement.plan.pack)))
    if trained:
        disturb(loaded.policy)
    return loaded


def disturb(policy, seed=1, size=0.02):
    generator = torch.Generator().manual_seed(seed)
    for weight in policy.weights.values():
        weight.data += size * torch.randn(weight.shape, generator=generator).to(weight.device)


def plain_distribution(model, context, targets, temperature=1.0):
    """[targets, vocabulary] of log-probabilities, by one ordinary forward pass."""
    logits = model.eval()(torch.tensor([[*context, *targets]], device=model.device), use_cache=False).logits
    return (logits[0, len(context) - 1 : -1].float() / temperature).log_softmax(-1)


def plain_log_probs(model, context, targets, temperature=1.0):
    with torch.no_grad():
        return plain_distribution(model, context, targets, temperature)[range(len(targets)), list(targets)].tolist()


def plain_r(model, splice, ends):
    """The likelier frame's probability of any spelling and then an end, for each word."""

    def probability(span, _start, stop):
        with torch.no_grad():
            table = plain_distribution(model, span.context, span.targets).double().exp()
        tokens, end = (
            table[range(len(span.targets)), list(span.targets)],
            table[:, [end for end in ends if end < table.shape[1]]].sum(1),
        )
        return float(tokens[:stop].prod() * (end[stop] + tokens[stop] * end[stop + 1] if stop < len(tokens) else 1))

    return max(sum(probability(*spelling) for spelling in frame) for frame in splice.frames) ** (1 / splice.words)


SMALL = dict(
    steps=3,
    holdout=0,
    prompts_per_step=2,
    group_size=4,
    max_new_tokens=10,
    rank=4,
    dtype="float32",
    device="cpu",
    lr=3e-3,
    template="nothink",
    min_r=0.0,  # a random model never comes near a reference
    geometric=False,  # and per word its rewards would differ only by rounding
)


def outcome(path):
    """All that a run leaves, but for its timings."""
    weights = load_file(path / "adapter" / "adapter_model.safetensors")
    metrics = [{k: v for k, v in line.items() if "seconds" not in k} for line in RunFolder(path).lines("metrics.jsonl")]
    return (
        {name: weight.tolist() for name, weight in weights.items()},
        metrics,
        (path / "samples.jsonl").read_text(),
    )


def weights(run):
    """A run's adapter as one vector."""
    tensors = load_file(Path(run, "adapter", "adapter_model.safetensors"))
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])
