"""A loaded layer computes what its source computes, or is refused."""

import importlib
import re
from pathlib import Path

import pytest

from softlane import MultiHeadAttention
from softlane._layouts import BERT_COPIES, GPT2_COPIES
from support import assert_close

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.torch

BERT = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 9}
GPT2 = {**BERT, "num_hidden_layers": 2, "bos_token_id": 1, "eos_token_id": 1}


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def lively(module):
    """With the usual small weights, every key has nearly the same share whatever the scores."""
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.25)
    return module.eval()


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("mask_shape", [None, (10, 7), (8, 10, 7)])
@pytest.mark.parametrize("boolean", [False, True])
def test_torch_takes_the_module_s_inputs(batch_first, mask_shape, boolean):
    module = lively(torch.nn.MultiheadAttention(32, 4, batch_first=batch_first))
    x, memory = (torch.randn((2, n, 32) if batch_first else (n, 2, 32)) for n in (10, 7))
    mask = mask_shape and torch.randn(mask_shape)
    if mask_shape and boolean:
        mask = (mask > 0) & (torch.arange(7) > 0)
    expected = module(x, memory, memory, attn_mask=mask, average_attn_weights=False)
    for layer in (
        MultiHeadAttention.from_torch(module),
        MultiHeadAttention.from_torch(module.state_dict(), 4, batch_first=batch_first),
    ):
        out, weights = layer(x, memory, mask=mask, return_weights=True)
        assert_close(out, expected[0], atol=1e-4)
        assert_close(weights, expected[1])
        assert_close(layer(x, out=torch.empty_like(x)), module(x, x, x)[0], atol=1e-4)


def test_torch_conventions_can_be_overridden():
    module = lively(torch.nn.MultiheadAttention(32, 4))
    x, visible = torch.randn(5, 2, 32), torch.ones(5, 5).tril().bool()
    layer = MultiHeadAttention.from_torch(module, batch_first=True)
    out = layer(x.transpose(0, 1), mask=visible, mask_true_hides=False)
    assert_close(out.transpose(0, 1), module(x, x, x, attn_mask=~visible)[0], atol=1e-4)


def test_torch_refuses_what_it_cannot_know():
    module = torch.nn.MultiheadAttention(32, 4)
    with pytest.raises(ValueError, match=r"^x: .*batch_first"):
        MultiHeadAttention.from_torch(module.state_dict(), 4)(torch.randn(5, 2, 32))

    class Doubled(torch.nn.MultiheadAttention):
        def forward(self, query, key, value):
            return super().forward(2 * query, key, value)

    with pytest.raises(ValueError, match=r"^source: the forward of its Doubled"):
        MultiHeadAttention.from_torch(Doubled(32, 4))


def seen_by(block, last, run):
    """Return the block's input and `last`'s output, with the masks that the model itself makes."""
    seen = []
    block.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    last.register_forward_hook(lambda _, __, output: seen.append(output))
    run()
    return seen


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scale_attn_weights": False},
        {"scale_attn_by_inverse_layer_idx": True},
        {"is_causal": False},
    ],
)
def test_gpt2(settings):
    config = transformers.GPT2Config(**GPT2, **settings, attn_implementation="eager")
    model = lively(transformers.GPT2Model(config))
    block = model.h[1].attn
    x, expected = seen_by(block, block.c_proj, lambda: model(inputs_embeds=torch.randn(2, 9, 32)))
    assert_close(MultiHeadAttention.from_gpt2(model, prefix="h.1.attn")(x), expected, atol=1e-4)


@pytest.mark.parametrize("is_decoder", [False, True])
def test_bert(is_decoder):
    model = lively(transformers.BertModel(transformers.BertConfig(**BERT, is_decoder=is_decoder)))
    block, tokens = model.encoder.layer[0].attention, torch.randint(9, (2, 9))
    x, expected = seen_by(block, block.output.dense, lambda: model(tokens))
    assert_close(MultiHeadAttention.from_bert(block)(x), expected, atol=1e-4)


def model_class(name):
    """transformers does not export its attention blocks."""
    family = name.removesuffix("Attention").removesuffix("Text").lower()
    family = {"altroberta": "altclip", "decisiontransformergpt2": "decisiontransformer"}.get(
        family, family
    )
    for folder in Path(transformers.models.__file__).parent.iterdir():
        for file in folder.glob("modeling_*.py") if folder.name.replace("_", "") == family else ():
            if re.search(rf"^class {name}\(", file.read_text("utf-8"), re.MULTILINE):
                module = importlib.import_module(f"transformers.models.{folder.name}.{file.stem}")
                return getattr(module, name)
    raise AssertionError(f"transformers has no {name}")


@pytest.mark.parametrize("name", BERT_COPIES)
def test_each_copy_of_bert(name):
    config = transformers.BertConfig(**BERT, attention_dropout=0.0, attn_implementation="eager")
    block, x = lively(model_class(f"{name}Attention")(config)), torch.randn(2, 9, 32)
    _, expected = seen_by(block, block.output.dense, lambda: block(x))
    assert_close(MultiHeadAttention.from_bert(block)(x), expected, atol=1e-4)


@pytest.mark.parametrize("name", GPT2_COPIES)
def test_each_copy_of_gpt2(name):
    config = transformers.GPT2Config(
        **GPT2, scale_attn_by_inverse_layer_idx=True, attn_implementation="eager"
    )
    block, x = lively(model_class(f"{name}Attention")(config, layer_idx=2)), torch.randn(2, 9, 32)
    causal = torch.full((1, 1, 9, 9), -1e9).triu(1)
    expected = block(x, attention_mask=causal)[0]
    assert_close(MultiHeadAttention.from_gpt2(block)(x), expected, atol=1e-4)


def test_cross_attention_is_not_causal_and_needs_its_memory():
    x, memory = torch.randn(2, 9, 32), torch.randn(2, 5, 32)
    for name, config, load, last in (
        ("GPT2", transformers.GPT2Config(**GPT2), MultiHeadAttention.from_gpt2, "c_proj"),
        ("Bert", transformers.BertConfig(**BERT), MultiHeadAttention.from_bert, "output.dense"),
    ):
        config._attn_implementation = "eager"
        block = lively(model_class(f"{name}Attention")(config, is_cross_attention=True))
        _, expected = seen_by(
            block, block.get_submodule(last), lambda b=block: b(x, encoder_hidden_states=memory)
        )
        assert_close(load(block)(x, memory), expected, atol=1e-4)
        with pytest.raises(TypeError, match=r"^memory: is required"):
            load(block)(x)


@pytest.mark.parametrize("family", ["roformer", "esm", "big_bird", "megatron-bert", "layoutlmv3"])
def test_a_block_with_bert_s_names_and_another_meaning_is_refused(family):
    config = transformers.AutoConfig.for_model(family, **BERT, pad_token_id=0)
    model = transformers.AutoModel.from_config(config)
    with pytest.raises(ValueError, match=r"^source: the forward of its "):
        MultiHeadAttention.from_bert(model, prefix="encoder.layer.0.attention")
    if family in {"roformer", "megatron-bert"}:
        with pytest.raises(ValueError, match=r"^source: has "):
            MultiHeadAttention.from_bert(model.state_dict(), 4, prefix="encoder.layer.0.attention")
