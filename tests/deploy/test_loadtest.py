import subprocess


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


def test_any_failed_call_fails_the_load_test(root, start_server, tmp_path):
    done = load_test(root, start_server("--max_message_bytes=512KiB").address, tmp_path)
    assert done.returncode == 1
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == ["large", "mixed"]
