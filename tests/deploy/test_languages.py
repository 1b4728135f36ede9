"""Code that other languages generate from the proto."""

import os
import shutil
import subprocess

PROTO = "narrowcast/v1/converter.proto"


def protoc(root, *flags):
    subprocess.run(["protoc", "-Iproto", *flags, PROTO], cwd=root, check=True)


def test_go_code_needs_no_flag_for_its_import_path(root, tmp_path):
    protoc(root, f"--go_out={tmp_path}", f"--go-grpc_out={tmp_path}")
    for name in ("converter.pb.go", "converter_grpc.pb.go"):
        assert "\npackage narrowcastv1\n" in (tmp_path / "narrowcast/v1" / name).read_text()


def test_a_go_client_in_a_users_module_converts(root, server, tmp_path):
    module = shutil.copytree(root / "tests/deploy/go_client", tmp_path / "app")
    options = f"module=example.com/app,M{PROTO}=example.com/app/narrowcastv1"
    protoc(root, f"--go_out={options}:{module}", f"--go-grpc_out={options}:{module}")
    # Modules go where the toolchain keeps its own. -mod=mod fills in go.sum, in this copy.
    env = {"GOPATH": str(root / ".toolchain/go"), "GOFLAGS": "-modcacherw", "CGO_ENABLED": "0"}
    command = ["go", "run", "-mod=mod", ".", server.address]
    output = subprocess.check_output(command, cwd=module, env=os.environ | env, timeout=900)
    assert output == b"[127 -2 7] 1\nInvalidArgument\n"


def test_java_classes_keep_the_names_that_they_were_released_with(root, tmp_path):
    protoc(root, f"--java_out={tmp_path}")
    [source] = tmp_path.rglob("*.java")
    assert source == tmp_path / "narrowcast/v1/Converter.java"
    assert "public static final class ConvertRequest " in source.read_text()
