# Every step in seconds, on generated scenes. It checks an installation; ignore its scores.
profile: smoke
