"""`python -m softlane` is the `softlane` command."""

from softlane._command import main

main()
