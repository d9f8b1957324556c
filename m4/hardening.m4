# TENSORD_HARDENING: finds the flags that make a memory error harder to exploit, in three groups:
#
#   HARDENING_CFLAGS   go on all code
#   OVERRUN_CFLAGS     add checks to functions that have arrays, and go on all but the CPU's loops
#   HARDENING_LDFLAGS
#
# The user's CFLAGS and LDFLAGS come later on each command line, and so overrule them.
AC_DEFUN([TENSORD_HARDENING], [
  TENSORD_TRY_FLAGS([HARDENING_CFLAGS], [-fPIE -pie],
    [HARDENING_CFLAGS=-fPIE HARDENING_LDFLAGS=-pie])
  TENSORD_TRY_FLAGS([HARDENING_CFLAGS], [-fstack-clash-protection])
  TENSORD_TRY_FLAGS([HARDENING_CFLAGS], [-fcf-protection=full])
  TENSORD_TRY_FLAGS([HARDENING_CFLAGS], [-mbranch-protection=standard])
  TENSORD_TRY_FLAGS([HARDENING_LDFLAGS], [-Wl,-z,relro,-z,now])
  TENSORD_TRY_FLAGS([HARDENING_LDFLAGS], [-Wl,-z,noexecstack])
  TENSORD_TRY_FLAGS([OVERRUN_CFLAGS], [-fstack-protector-strong])

  # The fortified functions hide their accesses from a sanitizer, and a packager's level stands.
  # The C library warns of a level that the compiler or the optimization cannot give.
  AS_CASE(["$CPPFLAGS $CFLAGS"], [*-fsanitize=*|*_FORTIFY_SOURCE*], [], [
    TENSORD_TRY_FLAGS([OVERRUN_CFLAGS], [-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3], [],
      [TENSORD_TRY_FLAGS([OVERRUN_CFLAGS], [-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2])])
  ])
])

# TENSORD_TRY_FLAGS(VARIABLE, FLAGS, [IF-SO], [IF-NOT]): whether a program builds with FLAGS and no
# warning. IF-SO defaults to adding them to VARIABLE.
AC_DEFUN([TENSORD_TRY_FLAGS], [
  AC_SUBST([$1])
  AC_MSG_CHECKING([whether $CC takes $2])
  hardening_saved_cflags=$CFLAGS
  CFLAGS="$CFLAGS -Werror $2"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <string.h>]])], [flags_work=yes], [flags_work=no])
  CFLAGS=$hardening_saved_cflags
  AC_MSG_RESULT([$flags_work])
  AS_IF([test "$flags_work" = yes], [m4_default([$3], [AS_VAR_APPEND([$1], [" $2"])])], [$4])
])
