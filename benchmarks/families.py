"""Every causal family of the installed transformers, at a tiny size: python benchmarks/families.py [FAMILY…]

Each must train a step and export with equal logits, or be refused in two lines.
The exit code is the number that do neither.
"""

import copy
import gc
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import rlpr_lite
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.runs.folder import RunFolder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import tiny

LAYERS, MOST_WEIGHTS = 4, 5_000_000
_SIZES = {
    32: "hidden_size n_embd d_model dim emb_dim embedding_size word_embed_proj_dim lru_width attention_hidden_size",
    48: "intermediate_size ffn_dim n_inner d_ff dff decoder_ffn_dim ffn_hidden_size intermediate_size_mlp",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size "
    "kv_lora_rank q_lora_rank mamba_chunk_size chunk_size moe_shared_expert_intermediate_size global_head_dim",
    4: "num_attention_heads num_key_value_heads n_head n_heads decoder_attention_heads attention_heads num_experts "
    "num_local_experts n_routed_experts moe_num_experts linear_num_key_heads linear_num_value_heads",
    8: "head_dim rotary_dim v_head_dim qk_rope_head_dim qk_nope_head_dim linear_key_head_dim linear_value_head_dim "
    "mamba_n_heads mamba_d_head mamba_d_state state_size hidden_size_per_layer_input",
    2: "num_experts_per_tok moe_topk moe_k",
    1: "n_group topk_group first_k_dense_replace n_groups mamba_n_groups",
    0: "num_kv_shared_layers",
    64: "mamba_d_ssm",
    400: "vocab_size vocab_size_per_layer_input",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers decoder_layers",
}
SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}


def shrunk(family):
    usual = transformers.AutoConfig.for_model(family)
    changes = {name: size for name, size in SMALL.items() if name in vars(usual)}
    if kinds := vars(usual).get("layer_types"):
        changes["layer_types"] = (list(dict.fromkeys(kinds)) * LAYERS)[:LAYERS]
    return type(usual)(**changes, bos_token_id=1, eos_token_id=3, pad_token_id=0)


def built(family, folder):
    config = shrunk(family)
    with torch.device("meta"):
        if transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config)).num_parameters() > MOST_WEIGHTS:
            raise ValueError("too large")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():
        if not weight.any():  # some families start with a scale of 0, behind which nothing would change
            torch.nn.init.normal_(weight, std=0.1)
    model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=2)
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    transformers.AutoModelForCausalLM.from_pretrained(folder)


def outcome(family, folder):
    try:
        built(family, folder / "model")
    except Exception:
        return "does not build", ""
    settings = tiny.SMALL | {"steps": 1, "filter": False, "group_size": 2, "max_new_tokens": 6, "lr": 2e-2}
    try:
        run = rlpr_lite.train(
            folder / "model", [row | {"reasoning": "So."} for row in tiny.ROWS[:2]], out=folder / "run", **settings
        )
        sides = [
            prepare(each, {"dtype": "float32"})
            for each in (run, rlpr_lite.export(run, out=folder / "export", dtype="float32"))
        ]
        trained, exported = (side.load(side.placed()).model for side in sides)
        with torch.no_grad():
            tokens = tuple(range(10, 30)), (40, 41)
            after, merged = (tiny.plain_distribution(model, *tokens) for model in (trained, exported))
            with trained.disable_adapter():
                change = (after - tiny.plain_distribution(trained, *tokens)).abs().max()
        gap = (after - merged).abs().max()
        assert gap < min(change / 5, 1e-3), (
            f"the export is {gap:.1g} from the adapter, which made a change of {change:.1g}"
        )
        return RunFolder(run.path).config()["engine"]["name"], ""
    except rlpr_lite.UserError as error:
        return "refused" if str(error).count("\n") < 2 else "FAILS", str(error).replace("\n", " ")
    except Exception:
        return "FAILS", " ".join(traceback.format_exc(-2).split())[-500:]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    gc.freeze()  # each command ends with a collection
    sys.modules[rlpr_lite.train.__module__].report = lambda _: None  # it takes longer than all the rest
    counts = Counter()
    for family in sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        with tempfile.TemporaryDirectory() as scratch:
            result, detail = outcome(family, Path(scratch))
        counts[result] += 1
        print(f"{family:28}{result:16}{detail}", flush=True)
    print(dict(counts))
    sys.exit(counts["FAILS"])
