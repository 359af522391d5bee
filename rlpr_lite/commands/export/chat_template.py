"""The training prompt as a chat template, so that a bare question is asked as it was in training."""

import json
from collections.abc import Mapping
from typing import Any

from rlpr_lite.commands.common.inheritance import export_mark
from rlpr_lite.template import Template

# It does to the messages what Template.prompt does to a problem.
_REWRITING = """
{%- set asked = namespace(system=usual_system, turns=examples) -%}
{%- for message in messages -%}
  {%- set turn = namespace(text='', added='', is_text=true) -%}
  {%- if message['content'] is string -%}
    {%- set turn.text = message['content'] -%}
  {%- else -%}
    {%- for part in message['content'] or [] -%}
      {%- set turn.text = turn.text + (part['text'] if part['type'] == 'text' else '') -%}
      {%- set turn.is_text = turn.is_text and part['type'] == 'text' -%}
    {%- endfor -%}
  {%- endif -%}
  {%- if message['role'] == 'system' -%}
    {%- set asked.system = turn.text or usual_system -%}
  {%- elif message['role'] == 'user' -%}
    {%- for request in requests if request not in asked.system + turn.text -%}
      {%- set turn.added = turn.added + '\\n\\n' + request -%}
    {%- endfor -%}
    {%- if turn.is_text -%}
      {%- set asked.turns = asked.turns + [{'role': 'user', 'content': turn.text + turn.added}] -%}
    {%- else -%}
      {%- set parts = message['content'] + [{'type': 'text', 'text': turn.added}] -%}
      {%- set asked.turns = asked.turns + [{'role': 'user', 'content': parts}] -%}
    {%- endif -%}
  {%- elif turn.text and message['content'] is not string -%}
    {%- set asked.turns = asked.turns + [{'role': message['role'], 'content': turn.text}] -%}
  {%- else -%}
    {%- set asked.turns = asked.turns + [message] -%}
  {%- endif -%}
{%- endfor -%}
{%- if own_system not in asked.system -%}
  {%- set asked.system = (asked.system + '\\n\\n' if asked.system else '') + own_system -%}
{%- endif -%}
{%- if not asked.system -%}
  {%- set messages = asked.turns -%}
{%- elif takes_system -%}
  {%- set messages = [{'role': 'system', 'content': asked.system}] + asked.turns -%}
{%- else -%}
  {%- set messages = [{'role': 'user', 'content': asked.system + '\\n\\n' + asked.turns[0]['content']}]
    + asked.turns[1:] -%}
{%- endif -%}
"""
_PLAIN = """
{{- opening -}}
{%- for message in messages -%}
  {%- if message['role'] == 'system' -%}
    {{- message['content'] + '\\n\\n' -}}
  {%- elif message['role'] == 'user' -%}
    {{- 'Question: ' + message['content'] + '\\n\\nSolution:' -}}
  {%- else -%}
    {{- ' ' + message['content'] + '\\n\\n' -}}
  {%- endif -%}
{%- endfor -%}
"""
_GGUF_HINT = """# If Ollama does not know this architecture, convert the folder with llama.cpp's convert_hf_to_gguf.py,
# and put that file's path after FROM.
"""
_QUESTION, _SYSTEM = "\U0010fffb", "\U0010fffc"  # private-use characters, which stand for Ollama's fields


def chat_template(template: Template, saved: Mapping[str, Any]) -> str:
    """It rewrites the messages, and then the model's own template renders them. `saved` is for us to read back."""
    chat, style = template.chat, template.style
    turns = [turn for example in style.examples for turn in zip(("user", "assistant"), example, strict=True)]
    values = chat.variables(style.thinks) | {
        "usual_system": style.usual_system,
        "own_system": style.system,
        "requests": [text for text in (style.instruction, style.request) if text],
        "examples": [{"role": role, "content": content} for role, content in turns],
        "takes_system": chat.takes_system or not chat.has_turns,
        "opening": chat.decode(chat.opening),
    }
    lines = [f"{{%- set {name} = {json.dumps(value, ensure_ascii=False)} -%}}\n" for name, value in values.items()]
    return "".join(lines) + _REWRITING + export_mark(saved) + (chat.source if chat.has_turns else _PLAIN)


def modelfile(tokenizer: Any, generation: Any) -> str:
    """For Ollama, whose templates are Go's. `tokenizer` has our chat template. It serves one question at a time."""
    user, system = {"role": "user", "content": _QUESTION}, {"role": "system", "content": _SYSTEM}
    added = tokenizer.decode(tokenizer.encode("", add_special_tokens=True))  # Ollama adds a BOS as the tokenizer does
    with_system, without = (
        _as_go(tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True).removeprefix(added))
        for turns in ([system, user], [user])
    )
    prompt = "{{ if .System }}" + with_system + "{{ else }}" + without + "{{ end }}{{ .Response }}"
    parameters: list[tuple[str, Any]] = [
        ("stop", json.dumps(tokenizer.decode([token]))) for token in generation.eos_token_id
    ]
    parameters += [("temperature", generation.temperature or 0), ("num_predict", generation.max_new_tokens)]
    parameters += [("top_k", 0), ("top_p", 1), ("repeat_penalty", 1)]
    return (
        _GGUF_HINT
        + f'FROM .\nTEMPLATE """{prompt}"""\n'
        + "".join(f"PARAMETER {name} {value}\n" for name, value in parameters)
    )


def _as_go(text: str) -> str:
    """Users' text must neither start an action nor end the Modelfile's quotation."""
    quoted = text.replace("{", '{{ "{" }}').replace('"""', '{{ `"` }}{{ `"` }}{{ `"` }}')
    return quoted.replace(_QUESTION, "{{ .Prompt }}").replace(_SYSTEM, "{{ .System }}")
