# Usage: sh remembering.sh FOLDER COMPILER ARGUMENTS..., among which is -o OUTPUT
# Runs the compiler, unless FOLDER has its output for this command and the working folder's files.
set -eu
folder=$1
shift
previous=
for word; do
    if [ "$previous" = -o ]; then output=$word; fi
    previous=$word
done
key=$({ printf '%s\n' "$@"; find . -type f -exec sha256sum {} + 2>&1 | sort; } | sha256sum)
known=$folder/${key%% *}
if [ -f "$known" ]; then exec cp "$known" "$output"; fi
"$@"
cp "$output" "$known.$$"
mv "$known.$$" "$known"
