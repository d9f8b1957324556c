# OpenBLAS is opened at run time, so only its header is used here.
AC_DEFUN([TENSORD_CPU], [PKG_CHECK_MODULES([OPENBLAS], [openblas])])
