# TENSORD_ROCM: finds HIP for the ROCm module. Unless --with-rocm asks for it, the module is built
# only on a machine that has AMD's driver, since each target takes its time to compile.
AC_DEFUN([TENSORD_ROCM], [
  AC_ARG_WITH([rocm],
    [AS_HELP_STRING([--with-rocm@<:@=DIR@:>@],
      [build the ROCm module with the HIP in DIR @<:@default: if hipcc and /dev/kfd are found@:>@])],
    [], [AS_IF([test -e /dev/kfd], [with_rocm=auto], [with_rocm=no])])
  AC_ARG_WITH([rocm-targets],
    [AS_HELP_STRING([--with-rocm-targets=LIST],
      [the AMD architectures to build for @<:@default: gfx90a,gfx1030@:>@])],
    [], [with_rocm_targets=gfx90a,gfx1030])
  AC_ARG_VAR([HIPCC], [the HIP compiler])
  AC_ARG_VAR([HIPCCFLAGS], [its flags, each one word])

  AS_CASE([$with_rocm],
    [no], [HIPCC=],
    [yes|auto], [AC_PATH_PROG([HIPCC], [hipcc], [], [$PATH$PATH_SEPARATOR/opt/rocm/bin])],
    [HIPCC=$with_rocm/bin/hipcc])

  have_rocm=no
  AS_IF([test -n "$HIPCC"], [TENSORD_ROCM_TOOLKIT])
  AS_CASE([$have_rocm,$with_rocm],
    [yes,*|*,no], [],
    [*,auto], [AC_MSG_NOTICE([no working HIP: the ROCm module is not built])],
    [AC_MSG_ERROR([--with-rocm needs a hipcc that compiles for $with_rocm_targets; see config.log])])
  AM_CONDITIONAL([HAVE_ROCM], [test "$have_rocm" = yes])
])

# Sets have_rocm if $HIPCC compiles for the targets and its runtime links.
AC_DEFUN([TENSORD_ROCM_TOOLKIT], [
  rocm_root=$(dirname "$(dirname "$(readlink -f "$HIPCC")")")
  AC_SUBST([ROCM_CPPFLAGS], [-D__HIP_PLATFORM_AMD__])
  AC_SUBST([ROCM_LDFLAGS])
  rocm_libs=-lamdhip64
  AS_IF([test "$rocm_root" != /usr], [
    ROCM_CPPFLAGS="$ROCM_CPPFLAGS -isystem $rocm_root/include"
    ROCM_LDFLAGS="-L$rocm_root/lib -R$rocm_root/lib"
    rocm_libs="-L$rocm_root/lib $rocm_libs"])
  AC_SUBST([ROCM_TARGET_FLAGS],
    ["$(echo "$with_rocm_targets" | sed 's/^/--offload-arch=/; s/,/ --offload-arch=/g')"])

  AC_MSG_CHECKING([whether the HIP in $rocm_root builds for $with_rocm_targets])
  rocm_saved_cppflags=$CPPFLAGS rocm_saved_libs=$LIBS
  CPPFLAGS="$CPPFLAGS $ROCM_CPPFLAGS" LIBS="$rocm_libs $LIBS"
  printf '#include <hip/hip_runtime.h>\n__global__ void probe() {}\n' >conftest.cu
  AS_IF(["$HIPCC" $ROCM_TARGET_FLAGS $HIPCCFLAGS -xhip -c conftest.cu >&AS_MESSAGE_LOG_FD 2>&1],
    [AC_LINK_IFELSE(
      [AC_LANG_PROGRAM([[#include <hip/hip_runtime_api.h>]], [[return hipSetDevice(0);]])],
      [have_rocm=yes])])
  rm -f conftest.cu conftest.o
  CPPFLAGS=$rocm_saved_cppflags LIBS=$rocm_saved_libs
  AC_MSG_RESULT([$have_rocm])
])
