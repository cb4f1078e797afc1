"""Train candidate models on corrections and generated labels, promote the better ones, and start the backfill."""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Context, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from understanding_schedules import create_throttled_schedule
from understanding_tasks import (
    CONFIG,
    announce_pending_work,
    bind_workspace,
    format_page_link,
    get_dag_options,
    get_task_options,
    operations,
)


@task
def generate_labels() -> int:
    """Have the language model label items, and return the number of pending items."""
    return operations.generate_labels(bind_workspace())


# An outage of the language model must not stop retraining on corrections.
@task(trigger_rule="all_done")
def train_candidates() -> list[dict[str, Any]]:
    """Return the candidates that beat the active models. The other tasks are skipped if there are none."""
    candidates = operations.train_candidates(bind_workspace())
    if not candidates:
        raise AirflowSkipException("No candidate is better")
    get_current_context()["ti"].xcom_push("description", "\n".join(map(describe_candidate, candidates)))
    return candidates


def describe_candidate(candidate: dict[str, Any]) -> str:
    """Return the Markdown list item that shows an approver the scores of `candidate`, and what it would change."""
    link = format_page_link("Details 详情", "/model", task=candidate["task"], version=candidate["version"])
    lines = [f"- {candidate['summary']}. {link}"]
    for item_id, change in candidate["examples"]:
        lines.append(f"  - {format_page_link(f'{item_id} {change}'.strip(), '/item', id=item_id)}")
    return "\n".join(lines)


class CandidateApprovalOperator(ApprovalOperator):
    """Also records a rejection in the store. No later task could, because a rejection skips them."""

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        if event.get("chosen_options") == [self.REJECT]:
            user = event["responded_by_user"]
            candidates = context["ti"].xcom_pull("train_candidates")
            operations.reject_candidates(bind_workspace(), candidates, user["name"] if user else None)
        return super().execute_complete(context, event)


@task(task_id="promote")
def promote_candidates(candidates: list[dict[str, Any]]) -> int:
    """Make `candidates` the active models, and return the number of pending items."""
    approved_by = None
    if CONFIG["approve_retrained"]:
        # Marking `approve` as successful also starts this task, and does not need the `promote` right.
        response = get_current_context()["ti"].xcom_pull("approve")
        if not response or response["chosen_options"] != [ApprovalOperator.APPROVE]:
            raise AirflowFailException("The candidates are not promoted, since the task `approve` has no approval")
        approved_by = response["responded_by_user"]["name"]
    return operations.promote_candidates(bind_workspace(), candidates, approved_by)


with DAG(
    schedule=create_throttled_schedule("retraining", CONFIG["retraining_schedule"]),
    **get_dag_options("retraining", "Learns from corrections", __doc__),
):
    training = train_candidates.override(**get_task_options("gpu"))()
    promotion = promote_candidates(training)
    announce_pending_work.override(task_id="start_backfill")(promotion)
    if CONFIG["generates_labels"]:
        labelling = generate_labels()
        training.set_upstream(labelling)
        announce_pending_work.override(task_id="apply_labels")(labelling)
    if CONFIG["approve_retrained"]:
        approval = CandidateApprovalOperator(
            task_id="approve",
            subject="Promote the retrained models?",
            body="{{ ti.xcom_pull('train_candidates', key='description') }}",
            defaults="Reject",
            response_timeout=timedelta(days=3),
            execution_timeout=None,
        )
        training >> approval >> promotion
