"""Small random models of transformers' architectures, each with the inputs of one call."""

# ruff: noqa: E501
import torch
import transformers

_LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
_BLOCKS = _LAYERS | {"intermediate_size": 48}
_TEXT = _BLOCKS | {"vocab_size": 64, "max_position_embeddings": 32}
DECODER = _TEXT | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
_PATCHES = _BLOCKS | {"image_size": 32, "patch_size": 8}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
_BOTH_SIDES = {
    "d_model": 32,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 32 for side in ("encoder", "decoder")},
}
_TOKENS = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 1)


def text(batch=2, length=9):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length * 2 // 3 + 1 :] = 0
    return {"input_ids": torch.randint(3, 64, (batch, length)), "attention_mask": mask}


def images():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def _answer():
    return {"decoder_input_ids": torch.randint(3, 64, (2, 4))}


# By name: the class, the settings of its configuration, and what makes its inputs.
ARCHITECTURES = {
    "bert": ("BertModel", _TEXT, text),
    "deberta": ("DebertaV2Model", _TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 8}, text),
    "t5": ("T5Model", {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "vocab_size": 64}, lambda: text() | _answer()),
    "gpt2": ("GPT2LMHeadModel", _LAYERS | _TOKENS | {"vocab_size": 64}, text),
    "llama": ("LlamaForCausalLM", DECODER, text),
    "qwen3": ("Qwen3ForCausalLM", DECODER, text),
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 4}, text),
    "gemma2": ("Gemma2ForCausalLM", DECODER | {"sliding_window": 4}, text),
    "resnet": ("ResNetForImageClassification", _STAGES | {"embedding_size": 8}, images),
    "convnext": ("ConvNextModel", _STAGES | {"num_stages": 2, "layer_scale_init_value": 0.5}, images),
    "mobilenet": ("MobileNetV1Model", {"depth_multiplier": 0.125, "initializer_range": 0.4}, images),
    "vit": ("ViTForImageClassification", _PATCHES, images),
    "dinov2": ("Dinov2Model", _LAYERS | {"image_size": 48, "patch_size": 8}, images),
    "swin": ("SwinModel", {"image_size": 32, "patch_size": 2, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4}, images),
    "segformer": ("SegformerForSemanticSegmentation", _STAGES | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2], "decoder_hidden_size": 16}, images),
    "whisper": ("WhisperModel", _BOTH_SIDES | _TOKENS | {"vocab_size": 64, "num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 2}, lambda: {"input_features": torch.randn(2, 8, 20)} | _answer()),
    "wav2vec2": ("Wav2Vec2ForCTC", _BLOCKS | {"conv_dim": [8, 8], "conv_stride": [4, 2], "conv_kernel": [8, 3], "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}, lambda: {"input_values": torch.randn(2, 200)}),
}  # fmt: skip


def built(name, **changes):
    """Returns the module in eval mode, and its inputs by name."""
    class_name, settings, inputs = ARCHITECTURES[name]
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    config = model_class.config_class(**({"initializer_range": 0.2} | settings | changes))
    return model_class(config).eval(), inputs()
