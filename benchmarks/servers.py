"""Whether an export answers under llama-server and Ollama as under transformers, all greedily.

    python benchmarks/servers.py EXPORT DATA --converter llama.cpp/convert_hf_to_gguf.py

Both programs must be on the PATH. They listen on loopback, and keep their files in a temporary folder.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import openai
import torch
from transformers import pipeline

import rlpr_lite
from rlpr_lite.evaluation.matching import extract_answer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


@contextmanager
def serving(command, port, **options):
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            while server.poll() is None:
                try:
                    client.models.list()
                    break
                except openai.OpenAIError:
                    time.sleep(1)
            yield client
        finally:
            server.terminate()


def responses(client, chats):
    replies = (
        client.chat.completions.create(model="mine", messages=chat, temperature=0, max_tokens=512) for chat in chats
    )
    return [reply.choices[0].message.content for reply in replies]


def served(export, converter, chats, scratch):
    folder = shutil.copytree(export, scratch / "model")
    gguf, port = folder.with_suffix(".gguf"), free_port()
    subprocess.run(
        [sys.executable, converter, folder, "--outfile", gguf, "--outtype", "f16"], check=True, capture_output=True
    )
    with serving(
        ["llama-server", "-m", gguf, "--jinja", "--host", "127.0.0.1", "--port", str(port), "-c", "2048"], port
    ) as client:
        yield "llama-server", responses(client, chats)
    environment = os.environ | {
        "OLLAMA_HOST": f"127.0.0.1:{(port := free_port())}",
        "HOME": str(scratch),
        "OLLAMA_NO_CLOUD": "1",
    }
    with serving(["ollama", "serve"], port, env=environment) as client:
        create, how = ["ollama", "create", "mine"], "Ollama"
        if subprocess.run(create, cwd=folder, env=environment, capture_output=True).returncode:
            modelfile = (folder / "Modelfile").read_text(encoding="utf-8")
            (folder / "Modelfile").write_text(modelfile.replace("FROM .\n", f"FROM {gguf}\n"), encoding="utf-8")
            subprocess.run(create, cwd=folder, env=environment, check=True, capture_output=True)
            how = "Ollama, from the GGUF"
        yield how, responses(client, chats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export", type=Path)
    parser.add_argument("data")
    parser.add_argument("--converter", type=Path, required=True)
    parser.add_argument("--questions", type=int, default=50)
    options = parser.parse_args()
    problems = rlpr_lite.data(options.data)
    problems = problems[:: max(len(problems) // options.questions, 1)][: options.questions]
    chats = [[{"role": "user", "content": each.question}] for each in problems]
    generate = pipeline("text-generation", str(options.export), dtype=torch.float32)
    expected = [output[0]["generated_text"][-1]["content"] for output in generate(chats, batch_size=len(chats))]
    with tempfile.TemporaryDirectory() as scratch:
        for name, found in served(options.export, options.converter, chats, Path(scratch)):
            pairs = [
                [extract_answer(text) or text.strip() for text in pair] for pair in zip(expected, found, strict=True)
            ]
            print(
                f"{name}: {sum(a == b for a, b in pairs)} of {len(pairs)} answers agree",
                [(a, b) for a, b in pairs if a != b][:3],
                flush=True,
            )
