KEY = "an-operators-key-for-tests"


def sign_in(page, key=KEY):
    page.get_by_label("Console key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def look_up(page, workspace, user_id, subject="since", value=""):
    page.locator("[name=workspace]").fill(workspace)
    page.locator("[name=user]").fill(user_id)
    page.locator("[name=subject]").select_option(subject)
    page.locator("[name=since]" if subject == "since" else "[name=subject_id]").fill(value)
    page.get_by_role("button", name="Explain").click()
