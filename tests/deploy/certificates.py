"""Folders that hold what a TLS Secret does: tls.crt and tls.key."""

import subprocess


def issue(folder, *extensions, issuer=None):
    """Signed by the certificate in the folder `issuer`, or else by itself."""
    folder.mkdir(exist_ok=True)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    options = ["-subj", f"/CN={folder.name}", "-keyout", "tls.key", "-out", "tls.crt"]
    if issuer:
        options += ["-CA", issuer / "tls.crt", "-CAkey", issuer / "tls.key"]
        extensions += ("basicConstraints=CA:FALSE",)
    for extension in extensions:
        options += ["-addext", extension]
    subprocess.run([*command.split(), *options], cwd=folder, check=True, capture_output=True)
    return folder
