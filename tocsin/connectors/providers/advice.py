"""A provider's answer in plain words, for someone who is setting it up."""

from tocsin.schemas.push import Answer
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import ResultClass

_MEANING: dict[ResultClass, str] = {
    "accepted": "The provider took the push. That is no promise that the device will show it.",
    "disable": "The token is not usable. A worker would disable its registration.",
    "retry": "The push did not get through. A worker would try again.",
    "throttled": "The provider wants fewer requests. A worker would wait and try again.",
    "config_error": "The provider refuses our settings. A worker would alert, and pause this app.",
    "program_error": "The request itself was refused. A worker would alert, and not try again.",
}
# The advice is that of the first key which occurs in the answer's detail.
_ADVICE = {
    "BadDeviceToken": "A build run from Xcode has a sandbox token (--environment sandbox); "
    "TestFlight and App Store builds have production tokens. The token must be in hex.",
    "DeviceTokenNotForTopic": "The token is another app's: apns.topic must be its bundle ID.",
    "Unregistered": "The app was removed, or the device has a new token.",
    "ExpiredProviderToken": "APNs finds our JWT over an hour old: check this machine's clock.",
    "InvalidProviderToken": "Check that apns.key_file, apns.key_id and apns.team_id belong "
    "together, and that the key has not been revoked.",
    "BadEnvironmentKey": "The key is for the other environment only.",
    "BadTopic": "apns.topic must be the app's bundle ID.",
    "TopicDisallowed": "This key may not push to apns.topic.",
    "UNREGISTERED": "The app was removed, or the device has a new token.",
    "SENDER_ID_MISMATCH": "The token is of another Firebase project than fcm.credentials_file.",
    "THIRD_PARTY_AUTH_ERROR": "The APNs or Web Push key in the Firebase console is not valid.",
    "PERMISSION_DENIED": "Check fcm.project_id, that the Cloud Messaging API is on, and that the "
    "service account may send messages.",
    "NOT_FOUND": "Check fcm.project_id.",
    "invalid_grant": "The service account's key was deleted, or this machine's clock is wrong.",
    "VapidPkHashMismatch": "The browser subscribed with another key than webpush.key_file's.",
    "BadJwtToken": "Check webpush.subject, which must not name localhost, and the clock.",
    "DeviceNotRegistered": "The app was removed, or the device has a new token.",
    "Expo push token": "It looks like ExponentPushToken[...], from getExpoPushTokenAsync().",
    "InvalidCredentials": "Expo has no valid APNs or FCM key for this app: run eas credentials.",
    "UNAUTHORIZED": "The project demands an access token: check expo.access_token.",
    "Slack member ID": "It starts with U or W. In Slack, use Copy member ID in the profile.",
    "channel_not_found": "The member is not in the Slack workspace of this bot's token.",
    "invalid_auth": "Check the bot's token, which starts with xoxb-.",
    "token_revoked": "The Slack app was removed from the workspace: install it again.",
    "missing_scope": "The Slack app needs the bot scope chat:write.",
    "messages_tab_disabled": "Turn on the Messages tab in the Slack app's App Home.",
    "HTTP 401": "Check that the receiver has one of webhook.secrets, and both clocks.",
    "HTTP 403": "Check that the receiver has one of webhook.secrets, and both clocks.",
    "HTTP 404": "Check webhook.url.",
    "HTTP 3": "Redirects are not followed: put the final address in webhook.url.",
    "OAuth": "The issuer gave no token. Its own log says why.",
    "SMTP 535": "Check email.username, and email.password or the settings email.oauth_*.",
    "5.7.30": "The server no longer takes passwords: sign in by OAuth, as docs/mail.md describes.",
    "SMTP 530": "The server wants email.username and email.password, or TLS.",
    "STARTTLS": "Check email.port and email.security: 587 goes with starttls, and 465 with tls.",
    "SMTP 5": "The server's own log says why. Check that it relays for email.sender.",
    ".liquid": "Correct that file in email.templates.",
    "allowed_hosts": "Add the host there if it is a push service that you trust.",
    "private address": "For a push service of your own, set webpush.allow_private_addresses.",
    "certificate": "For a sandbox or an inspecting proxy, set the provider's ca_file.",
    "connection": "Check the network. A proxy is used only if the provider's proxy is set.",
    "no answer": "Check the network. A proxy is used only if the provider's proxy is set.",
}


def advice_for(answer: Answer) -> str | None:
    if answer.result != "config_error" and (answer.detail or "").startswith("SMTP"):
        is_gone = answer.result == "disable"
        return "The server knows no such mailbox: check the address." if is_gone else None
    return next((text for sign, text in _ADVICE.items() if sign in (answer.detail or "")), None)


def explain(answer: Answer) -> list[str]:
    detail = answer.detail or ""
    lines = [f"{answer.result}: {detail}" if detail else answer.result, _MEANING[answer.result]]
    if advice := advice_for(answer):
        lines.append(advice)
    if answer.invalid_since is not None:
        lines.append(f"The token has been invalid since {format_instant(answer.invalid_since)}.")
    if answer.retry_after:
        lines.append(f"The next attempt should wait {answer.retry_after:.0f} seconds.")
    return lines
