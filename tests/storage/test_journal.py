import json

from orchestrator.storage.journal import JournalReader, JournalWriter, last_events


def test_every_line_is_json_however_many_writers_open_the_journal(tmp_path):
    path = tmp_path / "journal.jsonl"
    JournalWriter(path)
    for step in (1, 2):
        JournalWriter(path).write("started", step=step)
    assert [json.loads(line)["step"] for line in path.read_text().splitlines()] == [1, 2]


def test_a_stored_journal_with_blank_lines_and_a_truncated_last_line_is_read_and_continued(tmp_path):
    path = tmp_path / "journal.jsonl"
    path.write_text('\n{"kind": "started", "step": 1}\n\n{"kind": "metr')
    reader = JournalReader(path)
    assert [event["step"] for event in reader.new_events()] == [1]
    JournalWriter(path).write("started", step=2)
    assert [event["step"] for event in reader.new_events()] == [2]
    assert [event["step"] for event in last_events(path)] == [2, 1]
