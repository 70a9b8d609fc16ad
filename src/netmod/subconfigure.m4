[#] start of __file__
dnl MPICH_SUBCFG_AFTER=src/mpid/ch3/channels/nemesis

AC_DEFUN([PAC_SUBCFG_PREREQ_]PAC_SUBCFG_AUTO_SUFFIX,[
    AM_COND_IF([BUILD_CH3_NEMESIS],[
        for net in $nemesis_networks ; do
            AS_CASE([$net],[ib],[build_nemesis_netmod_ib=yes])
        done
    ])
    AM_CONDITIONAL([BUILD_NEMESIS_NETMOD_IB],[test "X$build_nemesis_netmod_ib" = "Xyes"])

    AC_ARG_WITH([ibnem],
        [AS_HELP_STRING([--with-ibnem=PREFIX],
            [where libibnem is installed, for ch3:nemesis:ib (default: the compiler's search path)])],
        [], [with_ibnem=yes])

    dnl Checked here rather than in the body, which MPICH reaches only after a minute of other tests.
    AM_COND_IF([BUILD_NEMESIS_NETMOD_IB],[
        ibnem_remedy="Install ibnem and name its prefix with --with-ibnem=PREFIX."
        ibnem_cppflags=
        ibnem_libs=-libnem
        AS_CASE([$with_ibnem],
            [yes], [],
            [no], [AC_MSG_ERROR([ch3:nemesis:ib cannot be built --without-ibnem. $ibnem_remedy])],
            [/*], [
                AS_IF([test ! -f "$with_ibnem/include/ibnem/ibnem.h"],
                    [AC_MSG_ERROR([$with_ibnem/include/ibnem/ibnem.h is missing. $ibnem_remedy])])
                ibnem_libdir=$with_ibnem/lib
                AS_IF([test -f "$with_ibnem/lib64/libibnem.so"], [ibnem_libdir=$with_ibnem/lib64])
                ibnem_cppflags=-I$with_ibnem/include
                ibnem_libs="-L$ibnem_libdir -Wl,-rpath,$ibnem_libdir -libnem"],
            [AC_MSG_ERROR([--with-ibnem needs an absolute path, not "$with_ibnem".])])
    ])
])dnl

AC_DEFUN([PAC_SUBCFG_BODY_]PAC_SUBCFG_AUTO_SUFFIX,[
AM_COND_IF([BUILD_NEMESIS_NETMOD_IB],[
    AC_MSG_NOTICE([RUNNING CONFIGURE FOR ch3:nemesis:ib])

    dnl Its recv_posted hook is a netmod's only news of a posted receive.
    AC_DEFINE([ENABLE_COMM_OVERRIDES], [1], [Define to let a netmod hook each VC's operations])

    CPPFLAGS="$CPPFLAGS $ibnem_cppflags"
    ibnem_saved_LIBS=$LIBS
    LIBS="$ibnem_libs $LIBS"
    AC_MSG_CHECKING([for libibnem])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <ibnem/ibnem.h>]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([ch3:nemesis:ib needs libibnem and ibnem/ibnem.h, and one is missing or unusable (see config.log). $ibnem_remedy])])
    LIBS=$ibnem_saved_LIBS

    dnl libmpi links with WRAPPER_LIBS. In LIBS it would burden every later test of configure too.
    WRAPPER_LIBS="$WRAPPER_LIBS $ibnem_libs"
])dnl end AM_COND_IF(BUILD_NEMESIS_NETMOD_IB,...)
])dnl end _BODY

[#] end of __file__
