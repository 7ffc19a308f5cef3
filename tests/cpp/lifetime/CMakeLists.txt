add_executable(ending_test ending_test.cpp)
target_link_libraries(ending_test PRIVATE tegula GTest::gtest_main)
add_test(NAME ending COMMAND ending_test)

# A static or thread_local with a destructor would be gone before some calls; see support/lasting.h.
add_test(NAME no_static_destructors
         COMMAND sh -c "'${CMAKE_NM}' -Au '$<TARGET_FILE:tegula>' | grep -E 'atexit|pthread_key_create'")
# The second symbol shows that the list was read.
set_tests_properties(no_static_destructors PROPERTIES FAIL_REGULAR_EXPRESSION "atexit"
                                                      PASS_REGULAR_EXPRESSION "pthread_key_create")

# If it exported the standard library's unique symbols, the loader would never unload it.
add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE tegula)
target_link_options(plugin PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map")

add_executable(plugin_test plugin_test.cpp)
add_dependencies(plugin_test plugin)
target_compile_definitions(plugin_test PRIVATE TEGULA_PLUGIN="$<TARGET_FILE:plugin>")
target_link_libraries(plugin_test PRIVATE GTest::gtest_main ${CMAKE_DL_LIBS})
add_test(NAME plugin COMMAND plugin_test)
# The blocks that malloc keeps for each thread would count as in use.
set_tests_properties(plugin PROPERTIES ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
