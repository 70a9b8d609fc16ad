AC_PREREQ([2.69])
AC_INIT([ibnem], [0.1.0])
AC_CONFIG_SRCDIR([src/Makefile.mk])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
AC_LANG([C++])

AC_MSG_CHECKING([whether $CXX supports C++20])
saved_CXXFLAGS=$CXXFLAGS
CXXFLAGS="-std=c++20 $CXXFLAGS"
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <bit>
#include <span>]], [[return std::span<int>().size() + std::bit_ceil(1U);]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_ERROR([ibnem needs a C++20 compiler, such as GCC 11 or later. Name one with CXX=.])])
AC_CHECK_HEADER([CLI/Version.hpp], [],
    [AC_MSG_ERROR([CLI11 is missing. Install libcli11-dev or cli11-devel.])])
CXXFLAGS=$saved_CXXFLAGS

PKG_CHECK_MODULES([VERBS], [libibverbs], [],
    [AC_MSG_ERROR([libibverbs is missing. Install libibverbs-dev or rdma-core-devel.])])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [],
    [AC_MSG_ERROR([hwloc 2 is missing. Install libhwloc-dev or hwloc-devel.])])
PKG_CHECK_MODULES([JSON], [nlohmann_json], [],
    [AC_MSG_ERROR([nlohmann-json is missing. Install nlohmann-json3-dev or json-devel.])])

# In Spack and conda, hwloc's libxml2 brings GNU libiconv, whose iconv.h then hides glibc's.
AC_MSG_CHECKING([whether iconv needs -liconv])
saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $HWLOC_CFLAGS"
AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <iconv.h>]], [[return !iconv_open("", "");]])],
    [AC_MSG_RESULT([no])],
    [AC_MSG_RESULT([yes])
     HWLOC_LIBS="$HWLOC_LIBS -liconv"])
CPPFLAGS=$saved_CPPFLAGS

AC_ARG_ENABLE([tests],
    [AS_HELP_STRING([--enable-tests],
        [insist on GoogleTest and RapidCheck, which "make check" needs (default: use them if found)])])
WHY_NO_TESTS=
AS_IF([test "x$enable_tests" = xno], [WHY_NO_TESTS="configure was given --disable-tests."], [
    AC_CHECK_HEADER([rapidcheck.h], [AC_SUBST([RAPIDCHECK_LIBS], [-lrapidcheck])],
        [WHY_NO_TESTS="RapidCheck is missing. Install librapidcheck-dev."])
    PKG_CHECK_MODULES([GTEST], [gmock gtest_main], [],
        [WHY_NO_TESTS="GoogleTest is missing. Install libgtest-dev and libgmock-dev."])])
AS_IF([test "x$enable_tests" = xyes && test -n "$WHY_NO_TESTS"], [AC_MSG_ERROR([$WHY_NO_TESTS])])
AC_SUBST([WHY_NO_TESTS])
AM_CONDITIONAL([TESTS_ENABLED], [test -z "$WHY_NO_TESTS"])

WARNING_FLAGS="-Wall -Wextra -Wshadow -Wno-missing-field-initializers"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "x$enable_werror" = xyes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])

AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [poison free vbufs and check them on reuse])])
AS_IF([test "x$enable_debug" = xyes], [DEBUG_FLAGS="-DIBNEM_DEBUG -D_GLIBCXX_ASSERTIONS"])
AC_SUBST([DEBUG_FLAGS])

AC_ARG_WITH([sanitizer],
    [AS_HELP_STRING([--with-sanitizer=LIST], [build libibnem and its tests with -fsanitize=LIST])])
AS_CASE([$with_sanitizer], [""|no], [],
    [SANITIZER_FLAGS="-fsanitize=$with_sanitizer -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER_FLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
