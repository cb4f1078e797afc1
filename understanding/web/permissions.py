"""Authorises requests. Each right maps to an Airflow permission, unless the `rights` setting lists its users.

Airflow's check for custom views is not usable here: its simple auth manager lets a viewer use any method.
"""

from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails, VariableDetails
from airflow.api_fastapi.core_api.security import bearer_scheme
from fastapi import Depends, HTTPException, Request

from understanding.settings import Permission, Settings
from understanding.web.app_state import get_app_state
from understanding.web.i18n import gettext


def get_user_name(request: Request) -> str:
    """Return the name of the Airflow user who sent `request`."""
    return request.state.airflow_user.get_name()


def has_permission(request: Request, permission: Permission, settings: Settings | None = None) -> bool:
    """Return whether the user of `request` has `permission` under `settings`, by default the current ones."""
    settings = settings or get_app_state(request).workspace.settings
    if permission in settings.rights:
        return get_user_name(request) in settings.rights[permission]
    user = request.state.airflow_user
    auth_manager = get_auth_manager()
    profiles_dag = DagDetails(id=settings.airflow.get_dag_id("profiles"))
    match permission:
        case "read":
            return auth_manager.is_authorized_dag(method="GET", user=user, details=profiles_dag)
        case "submit":
            ingest_dag = DagDetails(id=settings.airflow.get_dag_id("ingest"))
            return auth_manager.is_authorized_dag(
                method="POST", user=user, access_entity=DagAccessEntity.RUN, details=ingest_dag
            )
        case "correct":
            return auth_manager.is_authorized_dag(method="PUT", user=user, details=profiles_dag)
        case "delete":
            return auth_manager.is_authorized_asset(method="DELETE", user=user)
        case "promote":
            models_variable = VariableDetails(key="understanding_models")
            return auth_manager.is_authorized_variable(method="PUT", user=user, details=models_variable)


def require_permission(permission: Permission) -> dict[str, Any]:
    """Return the options of a route that needs both `permission` and the permission to read."""

    def check_permissions(request: Request, _: Annotated[object, Depends(bearer_scheme)]) -> None:
        """The second parameter only adds the bearer token to the OpenAPI schema."""
        app_state = get_app_state(request)
        workspace = app_state.takedown_workspace if permission == "delete" else app_state.workspace
        for required_permission in dict.fromkeys(["read", permission]):
            if not has_permission(request, required_permission, workspace.settings):
                values = {"user": get_user_name(request), "permission": required_permission}
                message = gettext("%(user)s lacks the right to %(permission)s") % values
                raise HTTPException(403, message)

    return {"dependencies": [Depends(check_permissions)], "openapi_extra": {"x-right": permission}}
