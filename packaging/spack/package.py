"""Spack recipe for ibnem, with MPICH in the same prefix.

UNTESTED: it has never been run by Spack. It is written for the package API of Spack 0.23, and
follows the steps of "By hand" in docs/installing.md.
"""

import os
from typing import Any

from spack.package import (
    AutotoolsPackage,
    Executable,
    conflicts,
    depends_on,
    license,
    provides,
    resource,
    run_after,
    version,
    working_dir,
)

MPICH = "mpich-4.0.2"


class Ibnem(AutotoolsPackage):
    """MPICH with ch3:nemesis:ib, a network module for InfiniBand and RoCE."""

    # Run "make dist", and install from the folder that holds the tarball, with --no-checksum.
    url = f"file://{os.getcwd()}/ibnem-0.1.0.tar.gz"
    manual_download = True

    license("BSD-3-Clause")
    version("0.1.0")
    provides("mpi@:3.1")
    conflicts("%gcc@:10", msg="ibnem needs C++20, as in GCC 11")

    resource(
        name="mpich",
        url=f"https://www.mpich.org/static/downloads/4.0.2/{MPICH}.tar.gz",
        sha256="5a42f1a889d4a2d996c26e48cbf9c595cbf4316c6814f7c181e3320d21dedd42",
        placement=MPICH,
    )

    depends_on("rdma-core")
    depends_on("hwloc@2:")
    for tool in ("autoconf", "automake", "libtool", "perl", "python@3:", "pkgconfig", "gmake"):
        depends_on(tool, type="build")
    for headers in ("cli11", "nlohmann-json"):
        depends_on(headers, type=("build", "link"))

    @run_after("install")
    def install_mpich(self) -> None:
        source = os.path.join(self.stage.source_path, MPICH)
        Executable(self.prefix.bin.join("ibnem-graft"))(source)
        with working_dir(source):
            Executable("./configure")(
                f"--prefix={self.prefix}",
                "--with-device=ch3:nemesis:ib,tcp",
                f"--with-ibnem={self.prefix}",
                f"--with-hwloc={self.spec['hwloc'].prefix}",
                "--with-datatype-engine=dataloop",
                "--with-ch3-rank-bits=32",
                "FFLAGS=-fallow-argument-mismatch",
                "FCFLAGS=-fallow-argument-mismatch",
            )
            Executable("make")(f"-j{os.cpu_count()}")
            Executable("make")("install")

    def setup_dependent_package(self, module: Any, dependent_spec: Any) -> None:
        self.spec.mpicc = self.prefix.bin.mpicc
        self.spec.mpicxx = self.prefix.bin.mpicxx
        self.spec.mpifc = self.prefix.bin.mpifort
        self.spec.mpif77 = self.prefix.bin.mpif77
