import json

import pytest

BURSTGPT = "Timestamp,Model,Request tokens,Response tokens\n0.5,GPT-4,40,2\n1.5,GPT-4,1200,4\n"
PROMPTS = 'prompt,output_len\n"Hi, ""you""\nthere",5\nÇa va?,6\n'
JSON_PROMPTS = [{"prompt": 'Hi, "you"\nthere', "output_len": 5}, {"prompt": "Ça va?", "output_len": 6}]
SAME_TRACE = {
    "a.csv": "\ufeff" + BURSTGPT.replace("\n", "\r\n"),
    "b.csv": BURSTGPT.replace(",", ";").replace(".", ","),
    "c.TSV": BURSTGPT.replace(",", "\t").upper(),
    "d.csv": "Last week's traffic\n\n" + BURSTGPT.replace("\n", ",\n,,,\n\n").replace(",", ", "),
    "e.csv": "request_tokens,response_tokens,timestamp\n1.2E+03,4.0,101\n40,2,100\n",
    "f.jsonl": '\ufeff{"Timestamp": 0, "input_length": 40, "output_length": 2}\r\n\r\n'
    '{"timestamp": 1000, "input_length": 1200, "output_length": "4"}',
}
SAME_PROMPTS = {
    "a.csv": "\ufeff" + PROMPTS.replace("\n", "\r\n"),
    "b.csv": 'sep=;\nPrompt;Output Len\n;\n"Hi, ""you""\nthere";5\n\nÇa va?;6',
    "c.json": json.dumps(JSON_PROMPTS, indent=2),
    "d.jsonl": "\n\n".join(map(json.dumps, JSON_PROMPTS)),
    "e.json": json.dumps(
        [{"conversations": []}]
        + [
            {
                "conversations": [
                    {"from": "gpt", "value": "?"},
                    {"from": " Human ", "value": p["prompt"]},
                    {"from": "gpt", "value": "four" * p["output_len"]},
                ]
            }
            for p in JSON_PROMPTS
        ]
    ),
}


@pytest.fixture
def read(plan, tmp_path):
    def planned(key, name, text, *overrides):
        (tmp_path / name).write_bytes(text.encode())
        return plan("model=smollm2-135m", "backend=vllm", f"workload.{key}={name}", *overrides)[0]

    return planned


@pytest.mark.parametrize(("name", "text"), SAME_TRACE.items())
def test_a_trace_reads_the_same_however_it_was_saved(read, name, text):
    assert read("trace", name, text)["file_digest"] == read("trace", "clean.csv", BURSTGPT)["file_digest"]


@pytest.mark.parametrize(("name", "text"), SAME_PROMPTS.items())
def test_prompts_read_the_same_however_they_were_saved(read, name, text):
    assert read("prompts", name, text)["file_digest"] == read("prompts", "clean.csv", PROMPTS)["file_digest"]


def test_the_digest_tells_files_apart_and_commas_in_a_lone_column_are_text(read):
    digests = [
        read("prompts", name, text)["file_digest"]
        for name, text in {
            "a.csv": "Prompt\nyes, no\n",
            "b.txt": "\ufeffyes, no\r\n\r\n",
            "c.txt": "yes",
        }.items()
    ]
    assert digests[0] == digests[1] != digests[2]


def test_requests_that_are_too_long_skip_the_cell_until_they_are_left_out(read):
    trace = BURSTGPT + "2,GPT-4,9000,1\n"
    assert "workload.max_input_len" in read("trace", "t.csv", trace)["reason"]
    row = read("trace", "t.csv", trace, "workload.max_input_len=8000")
    assert (row["status"], row["requests"]) == ("planned", 2)


@pytest.mark.parametrize(
    ("key", "name", "text", "message"),
    [
        (
            "trace",
            "t.csv",
            BURSTGPT + "\n2,GPT-4,many,1",
            "t.csv, line 5: request_tokens must be a whole number",
        ),
        ("trace", "t.csv", BURSTGPT + '2,GPT-4,"1,000",1', "line 4: request_tokens"),
        ("trace", "t.csv", BURSTGPT + "2,GPT-4,1,000,1", "line 4: 5 fields under 4 headings"),
        ("trace", "t.csv", BURSTGPT + "nan,GPT-4,1,1", "line 4: timestamp must be a number"),
        ("trace", "t.csv", BURSTGPT + "99999,GPT-4,1,1", "raise workload.trace_speed"),
        ("trace", "t.csv", "a,b\n1,2", "expected a header with the columns timestamp, request_tokens"),
        ("trace", "t.jsonl", '\n{"timestamp": 0, "input_length": 5}', "line 2: output_length must be"),
        (
            "trace",
            "t.jsonl",
            '{"timestamp":0,"input_length":5,"output_length":1,"hash_ids":[1,2]}',
            "too many",
        ),
        (
            "prompts",
            "p.jsonl",
            '{"prompt": "a"}\n{"prompt": "b"\n{"prompt": "c"}',
            "p.jsonl, line 2: this record",
        ),
        ("prompts", "p.json", '[\n{"prompt": "a"},\n{"promt": "b"}\n]', "line 3: expected text in `prompt`"),
        ("prompts", "p.json", '[{"prompt": "a"},', "does not end with ]"),
        ("prompts", "p.csv", 'prompt,output_len\n"a\nb",1\n"c,2\n', "line 4: unexpected end of data"),
        ("prompts", "p.jsonl", '{"messages": [{"role": "usr", "content": "a"}]}', "role 'usr' is unknown"),
        ("prompts", "p.jsonl", '// mine\n{"prompt": "a"}', "line 1: JSON has no comments"),
        ("prompts", "p.txt", "\n \n", "has no requests"),
        ("prompts", "p.txt", "é".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_line_before_anything_starts(
    quick_cli, tmp_path, key, name, text, message
):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    assert message in quick_cli("model=smollm2-135m", "backend=sglang", f"workload.{key}={name}", code=2).err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("label", ["Total", "SUM:"])
def test_a_spreadsheets_row_of_totals_is_no_prompt(label, tmp_path, quick_cli):
    (tmp_path / "a.csv").write_text(f"{PROMPTS}{label},11\n")
    said = quick_cli("plan", "model=smollm2-135m", "backend=vllm", "workload.prompts=a.csv", code=2)
    assert "line 5: this looks like a row of totals" in said.err
