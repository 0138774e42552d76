# Defines greenroom::greenroom for hosts, and greenroom::headers for plug-ins.
if(TARGET greenroom::greenroom)
  return()
endif()
get_filename_component(_greenroom_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(greenroom::headers INTERFACE IMPORTED)
set_target_properties(greenroom::headers PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${_greenroom_prefix}/include")

add_library(greenroom::greenroom SHARED IMPORTED)
set_target_properties(greenroom::greenroom PROPERTIES
  IMPORTED_LOCATION "${_greenroom_prefix}/lib/libgreenroom.so.@VERSION@"
  IMPORTED_SONAME libgreenroom.so.@VERSION@
  INTERFACE_LINK_LIBRARIES greenroom::headers)
unset(_greenroom_prefix)

# greenroom_install(TARGET...) installs those programs into bin/, and the library with all that it
# needs into lib/, where they find it wherever the prefix is moved.
function(greenroom_install)
  get_target_property(library greenroom::greenroom IMPORTED_LOCATION)
  get_filename_component(folder "${library}" DIRECTORY)
  set_property(TARGET ${ARGN} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS ${ARGN} RUNTIME DESTINATION bin)
  install(PROGRAMS "${library}" DESTINATION lib)
  install(DIRECTORY "${folder}/greenroom" DESTINATION lib USE_SOURCE_PERMISSIONS)
endfunction()
