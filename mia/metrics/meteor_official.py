"""The official METEOR 1.5, from its jar, as one short-lived process."""

import shutil
import subprocess
from collections.abc import Sequence

import numpy as np

from mia.errors import InputError, log
from mia.metrics.meteor import WIDTH, forgive_whole_matches
from mia.metrics.meteor_tables import JAR, meteor_folder

# It needs about 8 s and 0.2 ms for each reference; a busy machine gets many times that.
SECONDS_TO_START, SECONDS_A_TOKEN = 180.0, 0.002
# Without a fixed locale, Java reads and prints decimal commas in some countries.
_JAVA_OPTIONS = ("-Xmx2G", "-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")


def meteor_command() -> list[str]:
    """The command that starts the scorer, or an error that says what to install."""
    jar = meteor_folder() / JAR
    java = shutil.which("java")
    if java is None:
        raise _failure("needs Java, and there is no `java` on the PATH")
    return [java, *_JAVA_OPTIONS, "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]


def official_statistics(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> np.ndarray:
    """[N, 23]: each candidate against its best reference.

    The scorer is killed if it overruns or we are interrupted. If we are killed, its input ends and it stops.
    """
    lines = [
        " ||| ".join(["SCORE", *map(_field, theirs), _field(ours)]) + "\n"
        for ours, theirs in zip(candidates, references, strict=True)
    ]
    request = "".join(lines)
    seconds = SECONDS_TO_START + SECONDS_A_TOKEN * request.count(" ")
    command = meteor_command()
    log.info("Running METEOR 1.5 in Java")
    try:
        done = subprocess.run(command, input=request.encode(errors="replace"), capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        raise _failure(f"was stopped after {seconds:.0f} s without finishing") from error
    except OSError as error:
        raise _failure(f"could not start {command[0]}: {error.strerror}") from error
    # Java itself may print notices on standard output.
    rows = [row for row in map(bytes.split, done.stdout.splitlines()) if len(row) == WIDTH and row[0][:1].isdigit()]
    if done.returncode or len(rows) != len(lines):
        said = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()[:2]
        progress = f"scored {len(rows)} of {len(lines)} images and exited with {done.returncode}"
        raise _failure(f"{progress}: {' '.join(map(str.strip, said))[:300] or 'no message'} (it needs 2 GB of memory)")
    return forgive_whole_matches(np.array(rows, dtype=np.float64))


def _field(tokens: Sequence[str]) -> str:
    return " ".join(tokens).replace("|||", "")


def _failure(what: str) -> InputError:
    return InputError(f"the official METEOR {what}; the metric meteor needs no Java")
