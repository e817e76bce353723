import subprocess


def commit_all(folder):
    """Makes `folder` a repository of one commit, and returns that commit's id."""
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    commit = [*settings, "commit", "-q", "--no-verify", "-m", "Snapshot"]
    for command in (["init", "-q"], ["add", "."], commit):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()
