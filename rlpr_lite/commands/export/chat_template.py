"""The training prompt as a chat template, so that a bare question is asked as it was in training."""

import json
from typing import Any

from rlpr_lite.template import EXPORT_MARK, Template

# Each leaves a question alone that has the request already, as ours do when the exported model is evaluated.
_IN_USER_TURN = """
{%- set asked = namespace(messages=[], system='') -%}
{%- for message in messages -%}
  {%- if message['role'] == 'system' and not takes_system -%}
    {%- set asked.system = message['content'] + '\\n\\n' -%}
  {%- elif message['role'] == 'user' and message['content'] is string -%}
    {%- set content = asked.system + message['content'] -%}
    {%- if request not in content -%}
      {%- if request_leads -%}
        {%- set content = asked.system + request + '\\n\\n' + message['content'] -%}
      {%- else -%}
        {%- set content = content + '\\n\\n' + request -%}
      {%- endif -%}
    {%- endif -%}
    {%- set asked.messages = asked.messages + [{'role': 'user', 'content': content}] -%}
    {%- set asked.system = '' -%}
  {%- else -%}
    {%- set asked.messages = asked.messages + [message] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = asked.messages -%}
"""
_IN_SYSTEM_TURN = """
{%- if messages[0]['role'] != 'system' -%}
  {%- set messages = [{'role': 'system', 'content': request}] + messages -%}
{%- elif request not in messages[0]['content'] -%}
  {%- set messages = [{'role': 'system', 'content': messages[0]['content'] + '\\n\\n' + request}] + messages[1:] -%}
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
    {{- message['content'] + eos_token -}}
  {%- endif -%}
{%- endfor -%}
"""


def chat_template(template: Template, tokenizer: Any) -> str:
    """It rewrites the messages, and then the model's own template renders them."""
    takes_system = template.takes_system or not template.chat
    values = template.fixed_variables | {
        "request": template.request,
        "request_leads": template.request_leads,
        "takes_system": takes_system,
        "opening": tokenizer.decode(template.opening),
    }
    settings = "".join(f"{{%- set {name} = {json.dumps(value)} -%}}\n" for name, value in values.items())
    rewriting = _IN_SYSTEM_TURN if template.request_leads and takes_system else _IN_USER_TURN
    return (
        settings
        + rewriting
        + EXPORT_MARK % template.style
        + (tokenizer.get_chat_template() if template.chat else _PLAIN)
    )


def modelfile(tokenizer: Any, generation: Any) -> str:
    """For Ollama, whose templates are Go's. `tokenizer` has our chat template. It serves one question at a time."""
    user, system = {"role": "user", "content": "{{ .Prompt }}"}, {"role": "system", "content": "{{ .System }}"}
    added = tokenizer.decode(tokenizer.encode("", add_special_tokens=True))  # Ollama adds a BOS as the tokenizer does
    with_system, without = (
        tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True).removeprefix(added)
        for turns in ([system, user], [user])
    )
    prompt = "{{ if .System }}" + with_system + "{{ else }}" + without + "{{ end }}{{ .Response }}"
    parameters: list[tuple[str, Any]] = [
        ("stop", json.dumps(tokenizer.decode([token]))) for token in generation.eos_token_id
    ]
    parameters += [("temperature", generation.temperature), ("num_predict", generation.max_new_tokens)]
    parameters += [("top_k", 0), ("top_p", 1), ("repeat_penalty", 1)]
    return f'FROM .\nTEMPLATE """{prompt}"""\n' + "".join(f"PARAMETER {name} {value}\n" for name, value in parameters)
