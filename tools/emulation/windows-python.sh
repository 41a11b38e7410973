#!/usr/bin/env bash
# Installs a Windows Python that runs this checkout's sources under Wine, as DIRECTORY/python.
#
#   tools/emulation/windows-python.sh DIRECTORY
#
# It needs wine, micromamba and uv. Running it again updates the packages.
set -euo pipefail

[ $# -eq 1 ] || { echo "usage: $0 DIRECTORY" >&2; exit 2; }
root=$(realpath "$(dirname "$0")/../..")
dir=$(realpath -m "$1")
version=$(cat "$root/.python-version")
prefix=$dir/python$version
site_packages=$prefix/Lib/site-packages

# Wine 8 lacks complex functions that NumPy imports from the C runtime, so conda's is preferred.
# Its WMI crashes Python's `platform` module. The other overrides prevent dialogs and menus.
mkdir -p "$dir/wine-prefix"
cat >"$dir/wine" <<END
#!/bin/sh
export WINEPREFIX="$dir/wine-prefix" WINEDEBUG=-all WINEPATH="Z:$prefix/Library/bin"
export WINEDLLOVERRIDES="ucrtbase=n,b;wbemprox,mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
unset DISPLAY WAYLAND_DISPLAY PYTHONPATH
# Wine's services take seconds to start, so they stay for a while, without the caller's streams.
if wineserver -p10 </dev/null >/dev/null 2>&1; then wine cmd /c exit </dev/null >/dev/null 2>&1; fi
exec wine "\$@"
END
cat >"$dir/python" <<END
#!/usr/bin/env bash
# Under Wine 8, Python does not start if a standard stream is a regular file.
set -o pipefail
"$dir/wine" "$prefix/python.exe" "\$@" </dev/null 2>&1 | cat
END
chmod +x "$dir/wine" "$dir/python"

[ -f "$prefix/python.exe" ] ||
  micromamba create -q -y -p "$prefix" --platform win-64 -c conda-forge "python=$version"
uv pip install -qU --target "$site_packages" --only-binary :all: \
  --python-platform x86_64-pc-windows-msvc --python-version "$version" \
  -r "$root/pyproject.toml" --extra convert --extra board pytest
printf 'Z:%s\n' "$root"{,/targets,/converter,/tools} >"$site_packages/edgelite.pth"
"$dir/wine" winecfg -v win10 </dev/null >/dev/null 2>&1
