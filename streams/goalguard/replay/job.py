"""`python -m goalguard.replay.job`: makes one bundle or report for a gateway, so that no gate waits for the work.

Its arguments are a folder for the result, and a `Job` as JSON. The report is made from the bundle,
so it can hold nothing that the token's bundle does not.
"""

import os
import resource
import shutil
import signal
import sys
from pathlib import Path

from goalguard.errors import UserError
from goalguard.replay import run
from goalguard.replay.job_request import MAX_FILE_BYTES, MAX_S, REFUSED, RESULT, Job


def main() -> None:
    os.nice(19)
    signal.alarm(MAX_S)  # which ends this process, even if its gateway has died
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
    folder, job = Path(sys.argv[1]), Job.model_validate_json(sys.argv[2])
    try:
        run.export_topics(job.scope, folder / "bundle", lambda *_: None, job.within, events_only=job.makes != "bundle")
        if job.makes == "report":
            request = run.Request(folder / "bundle", job.scope, html=folder / RESULT, name="the gateway")
            run.run(request, lambda *_: None, lambda *_: None)
        else:
            Path(shutil.make_archive(str(folder / RESULT), "zip", folder / "bundle")).rename(folder / RESULT)
    except UserError as error:
        (folder / RESULT).write_text(str(error), "utf-8")
        sys.exit(REFUSED)


if __name__ == "__main__":
    main()
