AC_PREREQ([2.69])
AC_INIT([tensord], [0.1.0])
AC_CONFIG_SRCDIR([base/status.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall -Werror -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
: "${AR_FLAGS=cr}"
AM_PROG_AR
LT_INIT([disable-static dlopen])
PKG_PROG_PKG_CONFIG
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])

PKG_CHECK_MODULES([DEPS],
  [libuv >= 1.44 jansson libutf8proc libpcre2-8 libprotobuf-c libnghttp2 zlib openssl >= 3
   libxxhash >= 0.8 libsystemd libjpeg spng libwebp libwebpdemux libexif sndfile >= 1.1 soxr
   kissfft-float libmpg123 >= 1.26 vorbisfile])
PKG_CHECK_MODULES([CLIENT], [libcurl >= 7.85 libcrypto jansson libxxhash >= 0.8])

# Distributions backport these limits, so the version does not tell.
saved_LIBS=$LIBS
LIBS="$DEPS_LIBS $LIBS"
AC_CHECK_FUNCS([nghttp2_option_set_stream_reset_rate_limit nghttp2_option_set_max_continuations])
LIBS=$saved_LIBS

AC_SEARCH_LIBS([dlopen], [dl])
AC_PATH_PROGS([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is needed (Debian: protobuf-c-compiler)])])

PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR_CFLAGS], [-Werror])])

AC_ARG_ENABLE([debug],
  [AS_HELP_STRING([--enable-debug], [check the byte ranges of every step of every batch])])
AS_IF([test "$enable_debug" = yes],
  [AC_DEFINE([TENSORD_DEBUG], [1], [Check every batch against the buffer rule.])])

TENSORD_HARDENING
TENSORD_CPU
TENSORD_LLHTTP
TENSORD_CUDA
TENSORD_ROCM

AC_CONFIG_HEADERS([config.h])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
