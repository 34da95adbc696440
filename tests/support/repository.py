"""Real git repositories."""

import subprocess


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--allow-empty", "-m", "All")
    return git(folder, "rev-parse", "HEAD")
