"""The text form of each of the API's objects: functions from JSON to lines."""
