"""Telling how a job that has stopped can go on."""

RUN_AGAIN_WITH = "Its finished tasks are kept for a day. To go on from them, run it again with"


def how_to_resume(job_id: str, is_pipeline: bool) -> str:
    setting = f'resume="{job_id}"'
    where = f".with_settings({setting}) before its action" if is_pipeline else setting
    return f"{RUN_AGAIN_WITH} {where}, or give overhand run the option --resume {job_id}"
