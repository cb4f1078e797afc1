"""The names of the default pretrained models. This module imports nothing, so that reading the settings stays quick."""

SENTENCE_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
"""The published sentence encoder. A stored model whose config names no encoder was trained on it."""
SHARED_ENCODER = "content-models/text-encoder-1"
"""The default text encoder, whose one pass per item all default stages share.

It is no hub repository: it is built from SENTENCE_ENCODER and a shipped difference. Stored models name it, so other
weights need another name.
"""
BERT_BY_LANGUAGE = {"zh": "google-bert/bert-base-chinese", "en": "google-bert/bert-base-cased"}
SIGLIP = "google/siglip2-base-patch16-224"
WHISPER = "openai/whisper-base"
RESNET_18 = "timm/resnet18.a1_in1k"
RESNET_50 = "timm/resnet50.a1_in1k"
MOBILENET_V2 = "timm/mobilenetv2_100.ra_in1k"
