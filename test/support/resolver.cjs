// Our sources import './x.js' and mean './x.ts'. A moduleNameMapper would also rewrite every import in node_modules.
module.exports = (request, options) => {
  const ours = !options.basedir.includes('node_modules') && /^\.\.?\/.*\.js$/.test(request);
  return options.defaultResolver(ours ? request.slice(0, -'.js'.length) : request, options);
};
