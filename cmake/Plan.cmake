gk_layer(plan plan gk_passes gk_loops)
gk_test(plan gk_plan gk_fusion)

gk_test(pool)
if(GK_BUILD_TESTS)
  target_sources(pool_test PRIVATE ${PROJECT_SOURCE_DIR}/csrc/runtime/block_pool.cpp)
  target_include_directories(pool_test PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
endif()
