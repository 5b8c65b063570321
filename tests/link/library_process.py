"""Libraries that open their sessions themselves, unpatched, each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def call(function, *arguments):
    from linked_models import python_named_by

    command = [python_named_by("KERF_LIBRARIES_PYTHON"), __file__, function, json.dumps(arguments)]
    variables = {
        **os.environ,
        "ORT_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": "",
    }
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def answer(**fields):
    """While the session is open."""
    print(
        json.dumps({"maps_parts": "kerf-parts/" in Path("/proc/self/maps").read_text(), **fields})
    )


def embed(folder, texts):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(
        name,
        PoolingType.MEAN,
        normalization=True,
        sources=ModelSource(hf=name),
        dim=384,
        model_file="onnx/model.onnx",
    )
    model = TextEmbedding(name, specific_model_path=folder)
    answer(vectors=[vector.tolist() for vector in model.embed(texts)])


def speak(model, text):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(model)
    chunks = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    answer(audio=[sample for chunk in chunks for sample in chunk.audio_float_array.tolist()])


def generate(folder, prompt, tokens):
    import onnxruntime_genai as genai

    model = genai.Model(folder)
    tokenizer, options = genai.Tokenizer(model), genai.GeneratorParams(model)
    given = tokenizer.encode(prompt)
    options.set_search_options(min_length=len(given) + tokens, max_length=len(given) + tokens)
    generator = genai.Generator(model, options)
    generator.append_tokens(given)
    start = time.perf_counter()
    while not generator.is_done():
        generator.generate_next_token()
    took, ids = time.perf_counter() - start, generator.get_sequence(0)
    answer(
        tokens=ids[len(given) :].tolist(),
        text=tokenizer.decode(ids),
        seconds_per_token=took / tokens,
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](*json.loads(sys.argv[2]))
