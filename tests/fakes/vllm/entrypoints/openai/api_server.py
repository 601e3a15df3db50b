"""The entry point of releases before 0.8, such as the KV-Compress fork."""

from fake_engine import main

main()
