# Finds llhttp: a library where the system has one, or else the C sources of Debian's node-llhttp.
AC_DEFUN([TENSORD_LLHTTP], [
  PKG_CHECK_MODULES([LLHTTP], [libllhttp >= 9], [], [
    LLHTTP_SOURCE_DIR=/usr/share/llhttp
    # Before version 9, the default build accepts malformed framing.
    LLHTTP_CFLAGS="-isystem /usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1"
    AS_IF([test ! -f "$LLHTTP_SOURCE_DIR/llhttp.c"],
      [AC_MSG_ERROR([llhttp is needed (Debian: libllhttp-dev, or node-llhttp before Debian 13)])])
  ])
  DEPS_CFLAGS="$DEPS_CFLAGS $LLHTTP_CFLAGS"
  DEPS_LIBS="$DEPS_LIBS $LLHTTP_LIBS"
  AC_SUBST([LLHTTP_SOURCE_DIR])
  AM_CONDITIONAL([BUILD_LLHTTP], [test -n "$LLHTTP_SOURCE_DIR"])
])
