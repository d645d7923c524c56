#!/usr/bin/env bash
# Uses the library as others would, from a folder outside the checkout: check.sh NAME, for a function below.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
here=$root/tests/packaging
nvcc=${CUDACXX:-nvcc}
strict=(-I"$root/include" --Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror)
skipped=77
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

consume() {
  cp -r "$here/consumer" .
  cmake -S consumer -B consumer/build -DCMAKE_CUDA_COMPILER="$nvcc" -DCMAKE_CUDA_ARCHITECTURES=80 "$@"
  cmake --build consumer/build
  consumer/build/consumer
}

copy_sources() {
  mkdir sources
  cp -r "$root"/{CMakeLists.txt,LICENSE,include,tests,examples,bench} sources
}

find_package() {
  cmake -S "$root" -B build
  cmake --install build --prefix installed
  mv installed moved
  consume -DCMAKE_PREFIX_PATH="$PWD/moved"
}

cpack_archive() {
  cmake -S "$root" -B build
  (cd build && cpack)
  tar xf build/normshift-*.tar.gz
  consume -DCMAKE_PREFIX_PATH="$(echo "$PWD"/normshift-*)"
}

add_subdirectory() {
  copy_sources
  consume -DSUBDIRECTORY="$PWD/sources"
}

fetch_content() {
  copy_sources
  (cd sources && git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm copy && git tag v0.1.0)
  consume -DREPOSITORY="file://$PWD/sources"
}

bare_copy_renamed() {
  cp -r "$root/include/normshift" "$here/consumer/main.cu" .
  "$nvcc" -std=c++17 -arch=sm_80 -I. -DNORMSHIFT_NAMESPACE=vendored main.cu -o consumer
  ./consumer
  nm -C consumer >symbols
  grep -q 'vendored::' symbols
  ! grep 'normshift::' symbols
}

# Inner .cuh headers go through the CPU's stand-in for the platform, which is several times faster than nvcc.
each_header_alone() {
  local cuda_include header
  cuda_include=$(dirname "$(readlink -f "$(command -v "$nvcc")")")/../include
  for header in $(cd "$root/include" && find normshift -type f); do
    echo "#include <$header>" | tee unit.cu >unit.cpp
    case $header in
      *.hpp) c++ -std=c++17 -fsyntax-only -Wall -Wextra -Wpedantic -Werror -I"$root/include" unit.cpp ;;
      normshift/detail/platform/*) "$nvcc" -std=c++17 -arch=sm_90 "${strict[@]}" -ptx unit.cu ;;
      normshift/detail/*)
        c++ -std=c++17 -fsyntax-only -Wall -Wextra -Werror -I"$root/include" -isystem "$cuda_include" \
          -DNORMSHIFT_PLATFORM_HEADER="\"$root/tests/cpu/platform.hpp\"" unit.cpp
        ;;
      *) "$nvcc" -std=c++17 -arch=sm_90 "${strict[@]}" -ptx unit.cu ;;
    esac
  done
}

compile_every_operator() { "$nvcc" "${strict[@]}" -c "$here/every_operator.cu" "$@"; }
torch_macros=(-D__CUDA_NO_HALF_{OPERATORS,CONVERSIONS}__ -D__CUDA_NO_HALF2_OPERATORS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__)

flags_and_architectures() {
  compile_every_operator -std=c++20 -arch=sm_75 "${torch_macros[@]}"
  compile_every_operator -std=c++17 -arch=sm_80 -rdc=true
  compile_every_operator -std=c++17 -arch=sm_100 --use_fast_math
  compile_every_operator -std=c++17 -arch=sm_120
}

nvcc_12() {
  [[ -x ${NORMSHIFT_NVCC_12:-} ]] || { echo "NORMSHIFT_NVCC_12 does not name a compiler" && exit $skipped; }
  nvcc=$NORMSHIFT_NVCC_12
  compile_every_operator -std=c++17 -arch=sm_90 "${torch_macros[@]}"
  compile_every_operator -std=c++20 -arch=sm_75 --use_fast_math
}

wrong_template_arguments() {
  refused() {
    printf '#include <normshift/normshift.cuh>\nusing namespace normshift;\nauto result = %s;\n' "$2" >unit.cu
    if "$nvcc" -std=c++17 -arch=sm_80 -I"$root/include" -ptx unit.cu 2>errors; then exit 1; fi
    cat errors
    grep -q "static assertion failed with \"$1" errors
    grep -q '^1 error detected' errors
  }
  refused "the layout" "group_norm_forward<int>(group_norm_forward_args<float>{}, workspace{}, nullptr)"
  refused "the element type" "batch_norm_forward(batch_norm_forward_args<int>{}, workspace{}, nullptr)"
  refused "an activation" "batch_norm_forward(batch_norm_forward_args<float>{}, 5, workspace{}, nullptr)"
  refused "a pattern" "shift_forward(shift_forward_args<float>{}, 5, nullptr)"
}

# Every cpp block of the documentation is a piece of one file.
documentation_snippets() {
  awk '/^```/ { inside = $0 == "```cpp"; if (inside) printf "#line %d \"%s\"\n", FNR + 1, FILENAME; next } inside' \
    "$root/README.md" "$root"/docs/*.md >snippets.cu
  grep -q group_norm_forward snippets.cu
  "$nvcc" -std=c++17 -arch=sm_90 "${strict[@]}" -ptx snippets.cu
}

"$1"
