import gzip
import json

import pytest
import torch
from tokenizers import processors

from narrowcast._models.text.chats import as_texts, to_chat
from narrowcast._models.text.documents import read_documents
from narrowcast._models.text.sequences import from_documents
from tests.python.models.support import TOKENS, entries, numbers_tokenizer, words

TEXTS = ['Привет, "мир"!\nВторая строка', "C:\\new\u2028line 😀"]  # noqa: RUF001
RECORDS = [{"id": 7, "text": text, "url": "u"} for text in TEXTS]
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
CHAT = [{"role": "user", "content": "Два?"}, {"role": "assistant", "content": "Да."}]
SYSTEM = {"role": "system", "content": "Be brief."}


def jsonl(records, separator="\n", **options):
    return "".join(json.dumps(record, **options) + separator for record in records)


@pytest.fixture
def read(tmp_path):
    """The texts that a model would see. The file's name says nothing of its form."""

    def run(content, field=None, template=TEMPLATE):
        (tmp_path / "data.txt").write_bytes(content.encode())
        tokenizer = numbers_tokenizer()
        tokenizer.chat_template = template
        return as_texts(tokenizer, read_documents(tmp_path / "data.txt", field))

    return run


TEXT_FILES = {
    "jsonl": jsonl(RECORDS),
    "not escaped": jsonl(RECORDS, ensure_ascii=False),
    "windows": "\ufeff\r\n" + jsonl(RECORDS, "\r\n \r\n"),
    "files joined": "".join("\ufeff" + jsonl([record]) for record in RECORDS),
    "indented": jsonl(RECORDS, indent=2),
    "commas": jsonl(RECORDS, ",\n"),
    "array": json.dumps(RECORDS, indent=1),
    "array of strings": json.dumps(TEXTS),
    "lines of strings": jsonl(TEXTS),
    "encoded twice": jsonl(map(json.dumps, RECORDS)),
    "wrapped": json.dumps({"train": RECORDS}),
    "column": json.dumps({"text": TEXTS, "label": [0, 1]}),
    "pandas": json.dumps({"text": dict(enumerate(TEXTS)), "label": {0: 0, 1: 1}}),
    "other name": jsonl({"Content": text, "lang": "ru"} for text in TEXTS),
    "only field": jsonl({"id": "a", "review": text} for text in TEXTS),
    "empty records": jsonl([{"text": "", "url": "u"}, *RECORDS, {"text": None}, {}, None]),
}


@pytest.mark.parametrize("form", TEXT_FILES)
def test_json_gives_its_texts_and_not_its_syntax(read, form):
    assert read(TEXT_FILES[form]) == TEXTS


@pytest.mark.parametrize(
    "text",
    [
        '"Hello," he said.\n"Goodbye."',
        "[1] A citation.",
        "[[Link]] {{Infobox}}",
        "{braces} first",
        "1984 was a year",
        "1 2 3",
        'The reply looks like this, and is explained below:\n{"a": 1}\n',
    ],
)
def test_prose_that_opens_like_json_stays_as_it_is(read, text):
    assert read("\ufeff" + text.replace("\n", "\r\n")) == [text]


def test_a_field_can_be_named_and_its_text_may_be_json(read):
    records = [{"text": "title", "source": '{"a": 1}'}]
    assert read(jsonl(records), "source") == ['{"a": 1}']
    assert read(json.dumps({"train": records}), "source") == ['{"a": 1}']
    assert read(json.dumps({"version": 1, "data": RECORDS}), "data") == TEXTS


CHAT_RECORDS = {
    "messages": {"messages": CHAT, "prompt": "Два?", "text": None},
    "bare list": CHAT,
    "in a string": {"conversation": json.dumps(CHAT)},
    "sharegpt": {
        "conversations": [{"from": "human", "value": "Два?"}, {"from": "gpt", "value": "Да."}]
    },
    "parts": {
        "messages": [m | {"content": [{"type": "text", "text": m["content"]}]} for m in CHAT]
    },
    "gemini": {
        "contents": [
            {"role": "user", "parts": [{"text": "Два?"}]},
            {"role": "model", "parts": ["Да."]},
        ]
    },
    "batch request": {"custom_id": "1", "body": {"model": "m", "messages": CHAT}},
    "alpaca": {"instruction": "Два?", "input": "", "output": "Да."},
    "question": {"Question": "Два?", "Answer": "Да.", "topic": "t"},
    "prompt as messages": {"prompt": CHAT[:1], "completion": CHAT[1:]},
}


@pytest.mark.parametrize("form", CHAT_RECORDS)
def test_chats_go_through_the_template(read, form):
    records = [CHAT_RECORDS[form]] * 2
    assert read(jsonl(records)) == read(json.dumps(records)) == ["<user>Два?<assistant>Да."] * 2


def test_a_message_on_each_line_and_a_system_field(read):
    wanted = ["<system>Be brief.<user>Два?<assistant>Да."]
    assert read(jsonl([SYSTEM, *CHAT])) == wanted
    assert read(jsonl([{"system": "Be brief.", "messages": CHAT}])) == wanted


def test_tools_and_their_calls_reach_the_template_as_objects(read):
    call = {"function": {"name": "f", "arguments": '{"x": 5}'}}
    messages = [CHAT[0], {"role": "assistant", "content": None, "tool_calls": [call]}]
    template = (
        "{{ tools[0].name if tools }} {{ messages[0].content }} "
        "{% for m in messages[1:] %}{{ m.tool_calls[0].function.arguments.x }}{% endfor %}"
    )
    record = {"messages": messages, "tools": [{"name": "f"}]}
    assert read(jsonl([record]), template=template) == ["f Два? 5"]


def test_a_template_that_reads_only_parts_gets_them_and_images_are_left_out(read, capsys):
    template = "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}"
    shown = CHAT[0] | {"content": [{"type": "image"}, {"type": "text", "text": "Два?"}]}
    assert read(jsonl([[shown, CHAT[1]]]), template=template) == ["Два?Да."]
    assert "1 parts of messages are not text" in capsys.readouterr().err


def test_with_no_template_the_contents_are_the_text(read, capsys):
    assert read(jsonl([CHAT]), template=None) == ["Два?\n\nДа."]  # noqa: RUF001
    assert "no chat template" in capsys.readouterr().err


def test_a_chat_that_the_template_rejects_is_named(read):
    template = "{{ raise_exception('No system') if messages[0].role == 'system' }}" + TEMPLATE
    with pytest.raises(ValueError, match=r"line 2: the model's chat template .*No system"):
        read(jsonl([CHAT, [SYSTEM, *CHAT]]), template=template)


BAD_FILES = {
    "cut off": (jsonl(RECORDS)[:-9], "line 2, column"),
    "cut at the start": (jsonl(RECORDS * 4)[9:], "line 1, column"),
    "array cut off": (json.dumps(TEXTS)[:-4], "line 1, column"),
    "fence": (f"```json\n{json.dumps(RECORDS, indent=2)}\n```", "line 1, column 1"),
    "title": ("My data\n" + jsonl(RECORDS), "line 1, column 1"),
    "python": ("\n".join(map(str, RECORDS)), "line 1, column 2"),
    "python messages": (jsonl([{"messages": str(CHAT)}]), "messages inside a string"),
    "two texts": (jsonl([{"text": "a", "body": "b"}]), "'text', 'body'; choose one with --field"),
    "text or pair": (jsonl([{"document": "a.pdf", "question": "q", "answer": "a"}]), "--field"),
    "unknown fields": ("\n\n" + jsonl([{"en": "a", "ru": "b"}]), "line 3 has the fields 'en'"),
    "token ids": (jsonl([{"input_ids": [5, 6]}]), "token ids"),
    "role": (jsonl([[{"role": "Ann", "content": "a"}]]), "message 1 has the role 'Ann'"),
    "no content": (jsonl([{"messages": [CHAT[0], {"role": "user", "msg": "a"}]}]), "no `content`"),
    "empty": (" \n", "has no text"),
    "only empty records": (jsonl([{"text": " "}]), "has no text"),
    "deep": ("[" * 100_000, "nested too deeply"),
    "pointer": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_damaged_or_ambiguous_file_is_refused_with_its_cause(read, fault):
    content, cause = BAD_FILES[fault]
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_text_that_cannot_serve_is_refused_before_loading(llama, early_refusal, tmp_path):
    for content, cause in {
        "1 2 3".encode("utf-16"): "not UTF-8",
        "1 2 3".encode("utf-16-le"): "NUL bytes",
        gzip.compress(b"1 2 3"): "compressed",
        b"1 2 4": "3 tokens",
        b"words it lacks " * 200: "unknown to the model's tokenizer",
    }.items():
        (tmp_path / "bad").write_bytes(content)
        assert cause in early_refusal("--text=bad")
    (tmp_path / "bad").write_text(jsonl(RECORDS))
    assert "no field 'txt'; its fields are 'id'" in early_refusal("--text=bad", "--field=txt")


def test_a_large_file_is_sampled_from_first_to_last_in_any_form():
    tokenizer = numbers_tokenizer()
    tokenizer.chat_template = "{{ messages[0].content }}"
    texts = [f"{10 + number // 10} " * 30 for number in range(4000)]
    chats = [to_chat("", [{"role": "user", "content": text}]) for text in texts]
    plain, of_texts, of_chats = (
        from_documents(tokenizer, documents, 8, 32)
        for documents in (["\n\n".join(texts)], texts, chats)
    )
    assert torch.equal(of_texts, plain)
    for rows in (plain, of_chats):
        assert rows.shape == (8, 32)
        assert rows[0, 0] == 10
        assert rows[-1, 0] > 350


def test_half_of_a_surrogate_pair_is_an_unknown_word():
    rows = from_documents(numbers_tokenizer(), ["10 11 \ud83d 12"], 1, 4)
    assert rows.tolist() == [[10, 11, 0, 12]]


def test_each_sequence_opens_as_the_tokenizer_opens_one():
    tokenizer, documents = numbers_tokenizer(), ["10 11 12 13"]
    assert from_documents(tokenizer, documents, 2, 2).tolist() == [[10, 11], [12, 13]]
    tokenizer.backend_tokenizer.post_processor = processors.BertProcessing(("2", 2), ("1", 1))
    assert from_documents(tokenizer, documents, 2, 2).tolist() == [[1, 11], [1, 13]]


def test_records_and_chats_give_the_moments_of_the_plain_text(llama, calibrate, tmp_path):
    (llama / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ 5 if m.role == 'user' else 6 }} {{ m.content }} {% endfor %}"
    )
    pairs = [(words(row[:47]), words(row[47:94])) for row in TOKENS]
    texts = [f"5 {prompt} 6 {reply}" for prompt, reply in pairs]
    found = []
    for content in (
        "\n".join(texts),
        jsonl({"text": text} for text in texts),
        jsonl({"messages": [CHAT[0] | {"content": p}, CHAT[1] | {"content": r}]} for p, r in pairs),
    ):
        (tmp_path / "data").write_text(content)
        calibrate("--text=data", "--device=cpu")
        found.append(entries(tmp_path / "c"))
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)
