"""Models of real shapes with random weights, which need no network."""

import json
import math
import random

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY = 151_936


def llama(layers, width, inner, heads, key_heads):
    """A Qwen2 config would make transformers replace our tokenizer with its own."""
    sizes = dict(num_hidden_layers=layers, hidden_size=width, intermediate_size=inner, vocab_size=VOCABULARY)
    return sizes | dict(model_type="llama", num_attention_heads=heads, num_key_value_heads=key_heads)


SHAPES = {
    "135m-151k": llama(30, 576, 1536, 9, 3),
    "qwen2.5-1.5b": llama(28, 1536, 8960, 12, 2),
    "qwen2.5-7b": llama(28, 3584, 18944, 28, 4),
    "qwen3.5-0.8b": llama(24, 1024, 3584, 8, 2)
    | dict(model_type="qwen3_5_text", vocab_size=248_320, head_dim=256, linear_num_value_heads=16),
    "lfm2-350m": llama(16, 1024, 6656, 16, 8)
    | dict(model_type="lfm2", vocab_size=65_536, full_attn_idxs=[2, 5, 8, 10, 12, 14]),
}


def build(shape, folder, mean_length):
    """Each token ends the response with probability 1 / mean_length, whatever library samples it."""
    sizes = SHAPES[shape]
    layers, width, vocabulary = sizes["num_hidden_layers"], sizes["hidden_size"], sizes["vocab_size"]
    # Some layers are made once and saved several times, so that a 7B model can be built on a small card.
    shared = layers // 4 if sizes["model_type"] == "llama" else layers
    settings = dict(max_position_embeddings=32_768, tie_word_embeddings=False, num_hidden_layers=shared)
    config = AutoConfig.for_model(**sizes | settings, bos_token_id=None, eos_token_id=0, pad_token_id=0)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"), torch.no_grad():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.model.layers.extend(model.model.layers[index % shared] for index in range(shared, layers))
        model.config.num_hidden_layers = layers
        # One huge coordinate in every embedding makes the last hidden state nearly (√width, 0, 0, …).
        model.get_input_embeddings().weight[:, 0] = 4096
        head = model.get_output_embeddings().weight
        head[:, 0] = 0
        head[0, 0] = 0.8 * math.log(vocabulary / mean_length) / math.sqrt(width)  # at temperature 0.8
    model.config.save_pretrained(folder)
    files = {}
    for number, (name, weight) in enumerate(model.state_dict().items()):
        files[name] = f"{number}.safetensors"
        save_file({name: weight.cpu()}, folder / files[name], {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))

    words = ["<eos>", "<unknown>", "a", *(f"w{number}" for number in range(vocabulary - 3))]  # `Chat` joins text to "a"
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unknown>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>", pad_token="<eos>")
    tokenizer.save_pretrained(folder)


def rows(count, words=100):
    draw = random.Random(0)

    def text(length):
        return " ".join(f"w{draw.randrange(60_000)}" for _ in range(length))

    return [{"question": text(words), "answer": text(2)} for _ in range(count)]
