"""Builds any architecture of transformers at a tiny size, with random weights and inputs.

Nothing here names an architecture: configs are shrunk, and inputs made, by the names of their
fields, so that the models of a later release are covered too.
"""

import copy
import dataclasses
import importlib
import inspect
import itertools
import re

import torch
import transformers
from transformers.models.auto import configuration_auto, modeling_auto

BATCH, TOKENS, VOCABULARY = 2, 12, 128
MAX_PARAMETERS = 16_000_000

# The first pattern that matches a field's whole name gives its largest value.
_COUNTS = {
    r".*vocab(_size.*)?": VOCABULARY,
    r"first_k_dense_replace|num_dense_layers|n_group|topk_group|n_shared_experts": 1,
    r"num_nextn_predict_layers|mtp_num_hidden_layers|num_mtp_layers": 0,
    r".*experts_per_tok.*|moe_top_?k|top_k_experts|moe_k|top_k|num_selected_experts": 2,
    r".*(num|n)_.*experts?|moe_num_experts": 4,
    r"sliding_window(_size)?|attention_chunk_size|local_attention|index_topk": 4,
    r"index_block_size|index_topk_blocks": 2,
    r".*(intermediate|ffn|ff|mlp|feed_?forward|inner).*(size|dim|dims)": 32,
    r"d_ff|dff|d_inner|n_inner|dim_feedforward|(mamba_)?chunk_size": 32,
    r"max_position_embeddings|n_positions|max_target_positions|max_seq_len": 512,
    r"num_queries|prediction_length": 8,
}
_ROTARY = r"(qk_rope|qk_nope)_head_dim|rotary_dim|rope_head_dim"
_WIDTHS = {
    _ROTARY: 8,
    r".*head_dim|d_kv|.*d_head|kv_channels|(attention_)?head_size|dim_head": 16,
    r".*(key_value|kv)_heads": 2,
    r".*heads|n_head|num_head|nhead|num_filters": 4,
    r"(mamba_)?(expand|n_groups)": 1,
    r".*lora_rank|.*state_size|.*d_state": 16,
    r".*hidden_(size|dim).*|d_model|n_embd|.*emb(ed|edding)?_(dim|size)s?|d_embed|dim|width": 64,
    r".*(projection|proj|output|model|conv|tdnn|decoder|feature_map)_(dim|size)|mamba_d_ssm": 64,
    r"upsample_initial_channel|upsample_groups|base_channels|(mask|fpn)_feature_size": 64,
}
_NEEDED = r"^(head_dim|vocab_size|prediction_length)$|expert|topk|n_group|^index_"
_BLANKS = {"attn_layer_indices": [1], "vocabulary_map": {"<image>": 99}}
_IMAGE = "image_size", "patch_size"
_LAYERS = r"(.*_)?(num|n)_(\w+_)?(layers?|blocks)|(en|de)coder_layers|depth|layers"
_HEADS_FIRST = ("CAUSAL_LM", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT")


class CannotBuildError(Exception):
    """No tiny model of the architecture runs under `eager`."""


def architectures():
    return sorted(configuration_auto.CONFIG_MAPPING_NAMES)


def _model_classes(architecture):
    """Yield those that can generate first."""
    tables = [getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in _HEADS_FIRST]
    config_class = transformers.CONFIG_MAPPING[architecture]
    listed = [table.get(architecture) for table in (*tables, modeling_auto.MODEL_MAPPING_NAMES)]
    names = [name if isinstance(name, str) else name[0] for name in listed if name]
    kinds = [getattr(transformers, name) for name in names if hasattr(transformers, name)]
    if not kinds:
        module = config_class.__module__.replace(".configuration_", ".modeling_")
        kinds = [
            kind
            for kind in vars(importlib.import_module(module)).values()
            if inspect.isclass(kind)
            and issubclass(kind, transformers.PreTrainedModel)
            and kind.config_class is config_class
            and kind.forward is not torch.nn.Module.forward
        ]
    # The decoder alone of an encoder-decoder comes after the whole.
    whole = getattr(config_class, "is_encoder_decoder", False)
    return sorted(dict.fromkeys(kinds), key=lambda x: whole and "CausalLM" in x.__name__)[:2]


def _is_integers(value):
    return isinstance(value, list | tuple) and all(type(x) is int for x in value)


def _thirds(total):
    return [total // 3, total // 3, total - total // 3 * 2]


def _kept_layers(fields, count):
    """Return up to 4 layers, among them one of each kind."""
    lists = [x for x in fields.values() if isinstance(x, list | tuple) and len(x) == count]
    firsts = {[*x].index(kind) for x in lists for kind in x if len(set(map(str, x))) <= 4}
    kept = sorted(firsts)[:4]
    if len(kept) < 2:
        return list(range(min(count, 2)))
    return kept * 2 if "num_kv_shared_layers" in fields else kept


@dataclasses.dataclass(frozen=True)
class _Recipe:
    limits: dict
    few_layers: bool = True
    derive_lists: bool = False  # leave the lists with an entry for each layer to the config
    grouped_heads: bool = False
    dropout: bool = False
    fill_blanks: bool = False  # some defaults are None, though the model needs a number

    def limit(self, name):
        return next((most for key, most in self.limits.items() if re.fullmatch(key, name)), None)


_RECIPES = (
    _Recipe(_COUNTS | _WIDTHS, grouped_heads=True, dropout=True),
    _Recipe(_COUNTS | _WIDTHS, derive_lists=True, fill_blanks=True),
    _Recipe(_COUNTS | _WIDTHS | {_ROTARY: 16}),
    _Recipe(_COUNTS | _WIDTHS, few_layers=False, fill_blanks=True),
    _Recipe(_COUNTS),
    _Recipe({r".*vocab_size.*": VOCABULARY}, derive_lists=True),
)


def _with_few_layers(fields, derive_lists):
    tiny = dict(fields)
    counts = {x: n for x, n in fields.items() if re.fullmatch(_LAYERS, x) and type(n) is int}
    for name, value in fields.items():
        if re.fullmatch(r"_?out_(features|indices)|stage_names|per_layer_config", name):
            if "depths" not in fields:
                del tiny[name]
        elif re.search(r"(?<!n)_layer(_id|_index)?$", name) and type(value) is int:
            tiny[name] = min(value, 1)
        elif _is_integers(value) and name == "depths":
            tiny[name] = [min(depth, 2) for depth in value]
        elif _is_integers(value) and re.search(r"layer|_ind(ices|exes)|_idx", name):
            tiny[name] = [min(layer, 1) for layer in value][:4]
    for name, count in counts.items():
        if count > 2 and "shared" not in name:
            kept = _kept_layers(fields, count)
            tiny[name] = min(count, 4) if derive_lists else len(kept)
            for other, each in fields.items():
                if isinstance(each, list | tuple) and len(each) == count and other in tiny:
                    tiny[other] = [each[layer] for layer in kept]
                    if derive_lists:
                        del tiny[other]
    if "num_kv_shared_layers" in tiny:
        tiny["num_kv_shared_layers"] = 2
    return tiny


def _shrunk_field(name, value, recipe):
    if isinstance(value, dict) and "model_type" in value:
        return _shrunk(value, recipe)
    if type(value) is float and re.fullmatch(r"att\w*drop\w*", name) and recipe.dropout:
        return 0.1
    if type(value) is int and re.search(r"token(_id|_index)$|_idx$", name) and value >= VOCABULARY:
        return 1 if re.match("pad|bos|eos", name) else 100 + value % 28
    limit = recipe.limit(name)
    if limit is None:
        return value
    if value is None and recipe.fill_blanks and re.search(_NEEDED, name):
        return limit
    if _is_integers(value):
        return [limit if "head" in name else min(x, limit) for x in value]
    return min(value, limit) if type(value) is int else value


def _shrunk(fields, recipe):
    tiny = _with_few_layers(fields, recipe.derive_lists) if recipe.few_layers else fields
    tiny = {name: _shrunk_field(name, value, recipe) for name, value in tiny.items()}
    for name in [name for name in tiny if name.endswith("num_key_value_heads")]:
        heads = name.replace("key_value", "attention")
        if heads in tiny and (not recipe.grouped_heads or fields[name] == fields[heads]):
            tiny[name] = tiny[heads]
    if recipe.fill_blanks:
        tiny |= {name: x for name, x in _BLANKS.items() if name in tiny and tiny[name] is None}
        for name, kind in ("layer_types", "full_attention"), ("mlp_layer_types", "dense"):
            if name in fields and fields[name] is None and "num_hidden_layers" in tiny:
                tiny[name] = [kind] * tiny["num_hidden_layers"]
    if recipe.limit("hidden_size") is None:
        return tiny
    if recipe.few_layers and "depths" not in tiny and _is_integers([tiny.get(x) for x in _IMAGE]):
        tiny["image_size"] = min(tiny["image_size"], 4 * tiny["patch_size"])
    rope = tiny.get("rope_parameters")
    if isinstance(rope, dict) and "mrope_section" in rope:
        pairs = int(8 * rope.get("partial_rotary_factor", 1))
        tiny["rope_parameters"] = rope | {"mrope_section": _thirds(pairs)}
    return tiny


def _tiny_fields(architecture):
    """Return the fields of ever more cautiously shrunk configs."""
    fields = transformers.CONFIG_MAPPING[architecture]().to_dict()
    configs = [_shrunk(fields, recipe) for recipe in _RECIPES]
    return [x for index, x in enumerate(configs) if x not in configs[:index]]


def _setting(config, names, default, parts=("vision_config", "audio_config", "encoder_config")):
    for holder in (*(getattr(config, part, None) for part in parts), config):
        for name in names.split():
            if value := getattr(holder, name, None):
                return value
    return default


def _input_choices(model):
    """Yield sets of inputs that the model's signature suggests, the fullest first."""
    config, generator = model.config, torch.Generator().manual_seed(0)
    parameters = inspect.signature(model.forward).parameters

    has_text = "input_ids" in parameters

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    def side(value):
        return value[-1] if isinstance(value, list | tuple) else value

    ids = torch.randint(3, 20, (BATCH, TOKENS), generator=generator)
    ids[:, -2:] = ids[:, 2:4]  # something for prompt lookup to find
    size = _setting(config, "image_size img_size", 64)
    size = size if isinstance(size, list | tuple) else (size, size)
    channels = _setting(config, "num_channels in_channels", 3)
    bins = _setting(config, "num_mel_bins feature_size input_feat_per_channel input_dim", 80)
    bins = _setting(config, "feature_projection_input_dim", bins)
    frames = 2 * _setting(config, "max_source_positions", 32)
    patch = side(_setting(config, "patch_size", 16))
    flat = channels * _setting(config, "temporal_patch_size", 1) * patch**2
    width = _setting(config, "hidden_size d_model", 64, ())
    steps = _setting(config, "context_length", 32)
    series = _setting(config, "num_input_channels", 1)
    length = _setting(config, "max_length", 64)
    clip = _setting(config, "num_frames frames_per_clip", 2)
    # Failing all that, the first projection says how wide its input is.
    linear = next((x.in_features for x in model.modules() if isinstance(x, torch.nn.Linear)), 1)
    conv = next((x.in_channels for x in model.modules() if isinstance(x, torch.nn.Conv1d)), 1)
    sequences = [(BATCH, 16, linear), (BATCH, conv, 64), (BATCH, 64, conv)]
    shapes = {
        "pixel_values": [
            (BATCH, channels, 4 * patch, 4 * patch),
            (1, channels, *size[-2:]),
            (1, clip, channels, *size[-2:]),
            (32, flat),
            (32, channels, patch, patch),
            (BATCH, 16, flat),
            *sequences,
        ],
        "pixel_values_videos": [(1, 2, channels, 4 * patch, 4 * patch)],
        "input_features": [(BATCH, 64, bins), (BATCH, bins, 64), (1, bins, frames), *sequences],
        "input_values": [(BATCH, 4000), (BATCH, 1, 4000), (1, length, bins)],
        "hidden_states": [(32, flat), (BATCH, TOKENS, width), *sequences],
        "inputs_embeds": [(BATCH, TOKENS, width)],
        "query_embeds": [(BATCH, TOKENS, width)],
        "past_values": [(BATCH, steps, series), (BATCH, steps)],
    }
    grid = torch.tensor([[1, 4, 4]] * 2)
    fixed = {"decoder_input_ids": ids[:, :7], "bbox": torch.zeros(BATCH, TOKENS, 4, dtype=int)}
    fixed |= {name: grid for name in parameters if name.endswith("grid_thw") and not has_text}
    fixed = {name: value for name, value in fixed.items() if name in parameters}
    text = [{"input_ids": ids}] if has_text else []
    media = [(name, x) for name in shapes if name in parameters for x in shapes[name]]
    if model.can_generate():
        yield from (fixed | x for x in text)
    for words, (name, shape) in itertools.product([*text, {}], media):
        if not (words and name == "inputs_embeds") and torch.Size(shape).numel() < 700_000:
            inputs = {key: x if x is grid else x[: shape[0]] for key, x in (fixed | words).items()}
            yield inputs | {name: normal(*shape)}
            for mask in sorted(
                x for x in parameters if re.search(r"(attention|features)_mask$", x)
            ):
                if len(shape) == 3:
                    yield inputs | {name: normal(*shape), mask: torch.ones(shape[:2], dtype=int)}
    if not model.can_generate():
        yield from (fixed | x for x in text)


def _randomize(model):
    """Default weights leave attention nearly uniform, or behind a gate of 0."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if not parameter.is_floating_point() or parameter.numel() == 0:
            continue
        if parameter.dim() > 1:
            inputs = parameter[0].numel() if parameter.dim() > 3 else max(parameter.shape[1:])
            parameter.data.normal_(0, inputs**-0.5, generator=generator)
        elif parameter.abs().max() < 1e-3:
            parameter.data.normal_(0, 0.3, generator=generator)
    model.train().eval()  # drops what a layer has cached of its old weights


def construct(kind, config, attention):
    torch.manual_seed(0)
    config = copy.deepcopy(config)
    model = kind._from_config(config, attn_implementation=attention, dtype=torch.float32)
    for layer in model.modules():
        # Its default is in the model's code, and made for heads of the real size.
        if hasattr(layer, "mrope_section") and hasattr(layer, "inv_freq"):
            layer.mrope_section = _thirds(layer.inv_freq.shape[-1])
    return model.eval()


def _parameter_budget():
    """Return a context in which a model that stays huge fails before its weights are written."""
    sizes = {}

    def count(module, name, parameter):
        sizes[id(module), name] = parameter.numel()
        if sum(sizes.values()) > MAX_PARAMETERS:
            raise MemoryError(f"still has more than {MAX_PARAMETERS} parameters")

    return torch.nn.modules.module.register_module_parameter_registration_hook(count)


def build(architecture):
    """Return an `eager` model, the config that it was made from, and inputs on which it runs."""
    errors = []

    def attempt(action, *arguments, **options):
        try:
            return action(*arguments, **options)
        except Exception as error:
            errors.append(f"{type(error).__name__}: {' '.join(str(error).split())[-160:]}")
            return None

    def tiny_model(kind, fields):
        config = transformers.CONFIG_MAPPING[architecture].from_dict(copy.deepcopy(fields))
        for part in [getattr(config, name) for name in config.sub_configs]:
            if kind.config_class is type(part):
                config = part
        with _parameter_budget():
            return construct(kind, config, "eager"), config

    kinds = attempt(_model_classes, architecture) or []
    recipes = attempt(_tiny_fields, architecture) or []
    # The second class, as a rule the first without its head, gets one try.
    tries = itertools.product(kinds[:1], recipes), itertools.product(kinds[1:], recipes[:1])
    for kind, fields in itertools.chain(*tries):
        if built := attempt(tiny_model, kind, fields):
            for inputs in attempt(list, _input_choices(built[0])) or []:
                with torch.no_grad():
                    if attempt(built[0], **inputs) is not None:
                        _randomize(built[0])
                        return *built, inputs
    raise CannotBuildError("; ".join(dict.fromkeys(errors)) or "no model, or no input we can make")
