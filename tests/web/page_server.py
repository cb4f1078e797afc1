"""Serves the pages without the rest of Airflow, which starts in seconds. Usage: page_server.py PORT.

The permissions are those of Airflow's simple auth manager, and a token is a user's name. `/plugin/content/...` shows a
page in a frame with the same sandbox and address synchronisation as Airflow's UI.
"""

import sys

import uvicorn
from airflow.api_fastapi.app import create_auth_manager
from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
from airflow.api_fastapi.core_api import security
from fastapi import FastAPI, HTTPException
from fastapi.responses import HTMLResponse

ROLES_BY_USER = {"admin": "admin", "op": "op", "editor": "user", "li": "user", "viewer": "viewer"}
FRAME_PAGE = """<!doctype html>
<meta name="viewport" content="width=device-width, initial-scale=1">
<body style="margin: 0">
<script>
  const basePath = "/plugin/content";
  const getAddress = ({ pathname, search, hash }) => pathname + search + hash;
  const frame = document.createElement("iframe");
  let shownAddress = getAddress(location).slice(basePath.length);
  frame.sandbox = "allow-scripts allow-same-origin allow-forms allow-downloads";
  frame.style = "display: block; width: 100%; height: 100vh; border: 0";
  frame.src = shownAddress;
  frame.onload = () => {
    shownAddress = getAddress(frame.contentWindow.location);
    history.replaceState(null, "", basePath + shownAddress);
  };
  onpopstate = () => {
    const address = getAddress(location).slice(basePath.length);
    if (address !== shownAddress) frame.contentWindow.location.replace((shownAddress = address));
  };
  // Like Airflow's, the frame is added after the load event, so a reload does not restore its history.
  onload = () => setTimeout(() => document.body.append(frame));
</script>
"""


async def get_user(request, _, credentials):
    user_name = credentials.credentials if credentials else request.cookies.get("_token")
    if user_name not in ROLES_BY_USER:
        raise HTTPException(401, "Not authenticated")
    return SimpleAuthManagerUser(username=user_name, role=ROLES_BY_USER[user_name])


def main():
    security.get_user = get_user
    create_auth_manager()
    from understanding.web.app import create_app

    app = FastAPI()
    app.mount("/understanding", create_app())
    app.get("/plugin/content/{path:path}")(lambda: HTMLResponse(FRAME_PAGE))
    app.get("/auth/login")(lambda: HTMLResponse("<h1>Log in</h1>"))
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")


if __name__ == "__main__":
    main()
