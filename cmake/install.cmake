# What `cmake --install` lays down. The installed tree may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS softlane_shared softlane_static EXPORT softlane
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/softlane TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
if(TARGET softlane_cli)
  install(TARGETS softlane_cli)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/softlane)
install(EXPORT softlane NAMESPACE softlane:: FILE softlane-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(softlane-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/softlane-config.cmake ${PROJECT_BINARY_DIR}/softlane-config-version.cmake
        DESTINATION ${package_dir})

file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(pc_private ${CMAKE_DL_LIBS} ${cxx_runtime})
list(TRANSFORM pc_private PREPEND -l)
if(SOFTLANE_USE_HWLOC AND SOFTLANE_HWLOC_FOUND)
  list(PREPEND pc_private ${SOFTLANE_HWLOC_LDFLAGS})
endif()
list(JOIN pc_private " " pc_private)
configure_file(cmake/softlane.pc.in softlane.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/softlane.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
