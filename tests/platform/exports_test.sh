#!/bin/bash
# exports_test.sh NM LIBRARY INCLUDE_DIR: the library exports what the headers declare, and no more.
set -euo pipefail
declared=$(cat "$3"/softlane/*.h | grep '^SOFTLANE_API' | grep -oE 'softlane_[a-z0-9_]+\(' | tr -d '(')
exported=$("$1" --dynamic --defined-only --format=just-symbols "$2")
diff <(sort <<<"$declared") <(sort <<<"$exported")
