import base64
import io
import subprocess
import tarfile


def load_test(root, address, reports):
    command = [root / "deploy/ghz/run.sh", address, reports, "--duration=500ms", "--concurrency=8"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_ghz_runs_every_load_and_writes_its_report(root, server, tmp_path):
    done = load_test(root, server.address, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "large.html",
        "mixed.html",
        "small.html",
    ]
    assert done.stdout.count("calls/s") == 3

    log = subprocess.check_output([root / "deploy/ghz/print_reports.sh", tmp_path])
    assert len(log) < 100_000 < (tmp_path / "large.html").stat().st_size
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(log))) as reports:
        assert reports.getnames() == ["large.html", "mixed.html", "small.html"]
        for entry in reports:
            short, whole = reports.extractfile(entry).read(), (tmp_path / entry.name).read_bytes()
            figures = whole[: whole.index(b'name="data"')]
            assert short.startswith(figures)
            assert b"createHorizontalBarChart();" in short


def test_any_failed_call_fails_the_load_test(root, start_server, tmp_path):
    done = load_test(root, start_server("--max_message_bytes=512KiB").address, tmp_path)
    assert done.returncode == 1
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == ["large", "mixed"]
