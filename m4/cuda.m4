# TENSORD_CUDA: finds the CUDA toolkit for the module, and a C++ compiler for the tests' emulator.
# Either may be missing, unless --with-cuda asks for the toolkit.
AC_DEFUN([TENSORD_CUDA], [
  AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
      [build the CUDA module with the toolkit in DIR @<:@default: if nvcc is found@:>@])],
    [], [with_cuda=auto])
  AC_ARG_VAR([NVCC], [the CUDA compiler])
  AC_ARG_VAR([NVCCFLAGS], [its flags, each one word])

  AS_CASE([$with_cuda],
    [no], [NVCC=],
    [yes|auto], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH$PATH_SEPARATOR/usr/local/cuda/bin])],
    [NVCC=$with_cuda/bin/nvcc])

  have_cuda=no
  AS_IF([test -n "$NVCC"], [TENSORD_CUDA_TOOLKIT])
  AS_CASE([$have_cuda,$with_cuda],
    [yes,*|*,no], [],
    [*,auto], [AC_MSG_NOTICE([no working CUDA toolkit: the CUDA module is not built])],
    [AC_MSG_ERROR([--with-cuda needs a working nvcc, 12 or later, and cuBLASLt; see config.log])])
  AM_CONDITIONAL([HAVE_CUDA], [test "$have_cuda" = yes])

  AC_ARG_VAR([EMULATOR_CXX], [the C++ compiler for the GPU emulator of the tests])
  AC_CHECK_PROGS([EMULATOR_CXX], [g++])
  AM_CONDITIONAL([HAVE_EMULATOR], [test -n "$EMULATOR_CXX"])
])

# Sets have_cuda if $NVCC compiles for Hopper and its toolkit's libraries link.
AC_DEFUN([TENSORD_CUDA_TOOLKIT], [
  cuda_root=$(dirname "$(dirname "$(readlink -f "$NVCC")")")
  cuda_libdir=$cuda_root/lib64
  test -d "$cuda_libdir" || cuda_libdir=$cuda_root/lib
  AC_SUBST([CUDA_CPPFLAGS], ["-isystem $cuda_root/include"])
  AC_SUBST([CUDA_LIBS], ["-L$cuda_libdir -lcublasLt -lcudart"])
  AC_SUBST([CUDA_LIBDIR], [$cuda_libdir])

  AC_MSG_CHECKING([whether the CUDA toolkit in $cuda_root works])
  cuda_saved_cppflags=$CPPFLAGS cuda_saved_libs=$LIBS
  CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS" LIBS="$CUDA_LIBS $LIBS"
  echo '__global__ void probe(const __grid_constant__ int) {}' >conftest.cu
  AS_IF(["$NVCC" $NVCCFLAGS -std=c++17 -arch=sm_90 -ptx conftest.cu >&AS_MESSAGE_LOG_FD 2>&1],
    [AC_LINK_IFELSE(
      [AC_LANG_PROGRAM([[#include <cublasLt.h>]], [[return !cublasLtGetStatusString(0);]])],
      [have_cuda=yes])])
  rm -f conftest.cu conftest.ptx
  CPPFLAGS=$cuda_saved_cppflags LIBS=$cuda_saved_libs
  AC_MSG_RESULT([$have_cuda])
])
