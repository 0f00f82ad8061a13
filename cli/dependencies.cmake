# Installed packages come first; a pinned download is the fallback.
include(FetchContent)

# Sets `variable` to the folder that holds `header`.
function(softlane_find_headers variable header repository tag)
  find_path(${variable} ${header})
  if(NOT ${variable})
    get_filename_component(name ${repository} NAME_WE)
    string(TOLOWER softlane_${name} name)
    FetchContent_Declare(${name}
      GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(${variable} ${${name}_SOURCE_DIR}/include PARENT_SCOPE)
  endif()
endfunction()

softlane_find_headers(SOFTLANE_CLI11_INCLUDE_DIR CLI/CLI.hpp
  https://github.com/CLIUtils/CLI11.git v2.4.2)
softlane_find_headers(SOFTLANE_JSON_INCLUDE_DIR nlohmann/json.hpp
  https://github.com/nlohmann/json.git v3.11.3)

# What the file readers need.
add_library(softlane_cli_formats INTERFACE)
target_include_directories(softlane_cli_formats SYSTEM INTERFACE ${SOFTLANE_JSON_INCLUDE_DIR})

# A cross build seldom has the target's zlib, and then does without compressed .npz files.
find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND AND NOT CMAKE_CROSSCOMPILING)
  FetchContent_Declare(softlane_zlib
    GIT_REPOSITORY https://github.com/madler/zlib.git GIT_TAG v1.3.1 GIT_SHALLOW ON
    SOURCE_SUBDIR sources-only)
  FetchContent_MakeAvailable(softlane_zlib)
  set(zlib_sources adler32.c crc32.c inffast.c inflate.c inftrees.c zutil.c)
  list(TRANSFORM zlib_sources PREPEND ${softlane_zlib_SOURCE_DIR}/)
  add_library(softlane_inflate STATIC ${zlib_sources})
  target_include_directories(softlane_inflate SYSTEM PUBLIC ${softlane_zlib_SOURCE_DIR})
  add_library(ZLIB::ZLIB ALIAS softlane_inflate)
endif()
if(TARGET ZLIB::ZLIB)
  target_link_libraries(softlane_cli_formats INTERFACE ZLIB::ZLIB)
  target_compile_definitions(softlane_cli_formats INTERFACE SOFTLANE_HAS_ZLIB)
else()
  message(STATUS "No zlib for the target: the softlane command will refuse compressed .npz files")
endif()
